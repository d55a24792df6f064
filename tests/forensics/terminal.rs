//! `whyidle` on a pseudo-terminal.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(180);

/// Dropping it kills the command.
pub struct Terminal {
    ours: File,
    child: Child,
    started: Instant,
    received: Vec<u8>,
    /// How much of that has been waited for.
    seen: usize,
}

/// With no variable of the caller's. A `dumb` terminal gets no sequences of the command's own.
pub fn whyidle(term: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
    command.env_clear().env("TERM", term);
    command
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let (mut ours, mut theirs) = (0, 0);
        let size = libc::winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: two pointers are to integers, which become descriptors that nothing else owns.
        let (ours, theirs) = unsafe {
            assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
            // The copies are not passed on to the children of other tests.
            let copy = |descriptor| OwnedFd::from_raw_fd(descriptor).try_clone().unwrap();
            (File::from(copy(ours)), copy(theirs))
        };
        // Away from the terminal in which the tests run.
        let detach = || nix::unistd::setsid().map(drop).map_err(io::Error::from);
        // SAFETY: `setsid` may be called between fork and exec.
        unsafe { command.pre_exec(detach) };
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs.try_clone().unwrap());
        let child = command.stderr(theirs).spawn().unwrap();
        Self { ours, child, started: Instant::now(), received: Vec::new(), seen: 0 }
    }

    pub fn type_in(&mut self, keys: &str) -> &mut Self {
        self.ours.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// `name` is as `kill` takes it.
    pub fn signal(&mut self, name: &str) -> &mut Self {
        assert!(whyidle_testkit::kill(name, self.child.id().into()));
        self
    }

    /// Until `text` comes, after whatever was last waited for.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        loop {
            let mut rest = self.received[self.seen..].windows(text.len());
            if let Some(at) = rest.position(|bytes| bytes == text.as_bytes()) {
                self.seen += at + text.len();
                return self;
            }
            assert!(self.receive(), "no {text:?} in {:?}", self.text());
        }
    }

    /// How it ended, and all that the terminal received.
    pub fn finish(&mut self) -> (ExitStatus, String) {
        while self.receive() {}
        (self.child.wait().unwrap(), self.text())
    }

    /// Whether it echoes and edits lines, as a shell expects to find it.
    pub fn is_cooked(&self) -> bool {
        // SAFETY: all zeroes are a `termios`, and the call only fills it.
        let modes = unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(self.ours.as_raw_fd(), &mut modes), 0);
            modes.c_lflag
        };
        [libc::ECHO, libc::ICANON, libc::ISIG].iter().all(|mode| modes & mode != 0)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.received).replace("\r\n", "\n")
    }

    /// False once the other side has closed, which reads as an error.
    fn receive(&mut self) -> bool {
        let mut wanted =
            libc::pollfd { fd: self.ours.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let left_ms = PATIENCE.saturating_sub(self.started.elapsed()).as_millis() as i32;
        // SAFETY: the pointer is to one entry.
        let is_ready = left_ms > 0 && unsafe { libc::poll(&mut wanted, 1, left_ms) } != 0;
        assert!(is_ready, "it hangs after {:?}", self.text());
        let mut bytes = [0; 4096];
        let count = self.ours.read(&mut bytes).unwrap_or(0);
        self.received.extend(&bytes[..count]);
        count > 0
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
