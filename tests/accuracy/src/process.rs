//! Child processes that cannot outlive the harness.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use libc::{c_int, c_ulong};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// A child in a process group of its own. Dropping it kills the group.
pub struct Group(Child);

impl Group {
    pub fn spawn(command: &mut Command) -> Result<Group> {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM)) };
        let child = command.process_group(0).spawn();
        child.map(Group).with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    pub fn signal(&self, signal: Signal) {
        let _ = killpg(self.id(), signal);
    }

    /// How the child ended. It is not reaped, so that the group's id stays reserved.
    pub fn ending(&self) -> Result<Option<WaitStatus>> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let status = waitid(Id::Pid(self.id()), flags)?;
        Ok((status != WaitStatus::StillAlive).then_some(status))
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

/// Makes root's command start with no capability, and no way to gain one. It stays root, so that
/// it can read the same files.
pub fn drop_capabilities(command: &mut Command) {
    const VERSION_3: u32 = 0x2008_0522;
    let drop_all = || {
        prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NOROOT | libc::SECBIT_NOROOT_LOCKED)?;
        for capability in 0..64 {
            match prctl(libc::PR_CAPBSET_DROP, capability) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => break,
                other => other?,
            }
        }
        // Emptying the permitted and inheritable sets empties the ambient one too.
        let (header, sets) = ([VERSION_3, 0], [0u32; 6]);
        // SAFETY: these have the layout of `capset`'s header and its two data structures.
        check(unsafe { libc::syscall(libc::SYS_capset, &header, &sets) } == 0)
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(drop_all) };
}

fn prctl(option: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: none of the options used here takes a pointer.
    check(unsafe { libc::prctl(option, value as c_ulong, 0, 0, 0) } == 0)
}

fn check(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}
