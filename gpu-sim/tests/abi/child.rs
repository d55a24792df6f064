//! Runs part of a test in a forked process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// Killed and reaped when dropped.
pub struct Child(libc::pid_t);

impl Child {
    pub fn fork(body: impl FnOnce()) -> Child {
        // SAFETY: glibc keeps its allocator usable in the child, which never returns to the harness.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "fork failed");
        if pid == 0 {
            let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(failed.into()) };
        }
        Child(pid)
    }

    pub fn pid(&self) -> u32 {
        self.0 as u32
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the pid is this child's until `drop` reaps it.
        unsafe { libc::kill(self.0, signal) };
    }

    /// Waits for the end and leaves a zombie. Gives the exit code, or the signal that killed it.
    pub fn wait(&self) -> i32 {
        // SAFETY: zeros are a valid `siginfo_t`, and `waitid` fills in its status.
        unsafe {
            let mut info = std::mem::zeroed();
            let options = libc::WEXITED | libc::WNOWAIT;
            assert_eq!(libc::waitid(libc::P_PID, self.pid(), &mut info, options), 0);
            info.si_status()
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        // SAFETY: the status pointer may be NULL.
        unsafe { libc::waitpid(self.0, std::ptr::null_mut(), 0) };
    }
}

pub fn sleep_until_killed() {
    std::thread::sleep(Duration::from_secs(120));
}
