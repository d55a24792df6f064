//! Tells a signal that was sent to the whole job from one that was sent to `record` alone.
//!
//! The kernel does not say which it was. So a process stands beside the command with every signal
//! blocked, and what is pending there went to everyone. It is `cat`, not this program, so that
//! `pkill whyidle` misses it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use libc::c_int;
use nix::sys::signal::SigSet;

/// Without `cat` it sees nothing, and every signal is passed on.
pub struct Witness(Option<Child>);

impl Witness {
    pub fn start() -> Self {
        let mut cat = Command::new("/bin/cat");
        // It ends when this process does, and the pipe closes.
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { cat.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        Self(cat.spawn().ok())
    }

    /// The signals that it has been sent since the last call.
    pub fn take_signals(&mut self) -> Vec<c_int> {
        let pending = self.0.as_ref().and_then(|cat| pending_mask(cat.id())).unwrap_or(0);
        if pending != 0 {
            *self = Self::start();
        }
        (1..=64).filter(|signal| (pending >> (signal - 1)) & 1 == 1).collect()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(cat) = &mut self.0 {
            let _ = cat.kill().and_then(|()| cat.wait());
        }
    }
}

fn pending_mask(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}
