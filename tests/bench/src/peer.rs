//! One of libbpf-tools, following one process.

use std::fs;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Dropping it ends it.
pub struct Peer {
    name: &'static str,
    pub child: Child,
    output: fs::File,
}

impl Peer {
    pub fn start(name: &'static str, pid: u32) -> Result<Self> {
        let output = tempfile::tempfile()?;
        let mut command = Command::new(name);
        // The last is a number of seconds, after which it stops by itself.
        command.args(["-p", &pid.to_string(), "120"]).stdin(Stdio::null());
        let child = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn();
        let child =
            child.with_context(|| format!("cannot run {name}; it is in Debian's libbpf-tools"))?;
        let mut peer = Self { name, child, output };
        while !peer.is_attached() {
            ensure!(peer.child.try_wait()?.is_none(), "{name} ended: {}", peer.said()?);
            sleep(Duration::from_millis(50));
        }
        // Its other programs follow at once.
        sleep(Duration::from_millis(200));
        Ok(peer)
    }

    fn is_attached(&self) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.child.id()));
        let read = |entry: fs::DirEntry| fs::read_to_string(entry.path()).unwrap_or_default();
        descriptors.into_iter().flatten().flatten().map(read).any(|text| text.contains("link_id:"))
    }

    /// In a PID namespace it would follow nothing, and cost nothing.
    pub fn stop(mut self) -> Result<()> {
        whyidle_testkit::kill("INT", self.child.id().into());
        self.child.wait()?;
        let said = self.said()?;
        let has_seen = said.contains("whyidle-bench") || said.contains('*');
        ensure!(has_seen, "{} saw no switch of the process: {said}", self.name);
        Ok(())
    }

    fn said(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.output.rewind()?;
        self.output.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
