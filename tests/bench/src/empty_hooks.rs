//! Programs that do nothing, on the agent's two scheduler hooks: the least that any such tracer can be seen to cost.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};

const PROGRAM_LOAD: libc::c_long = 5;
const RAW_TRACEPOINT_OPEN: libc::c_long = 17;
const RAW_TRACEPOINT: u64 = 17;
/// `r0 = 0; exit`
const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];

/// They stay attached while the descriptors are open.
pub fn attach() -> Result<Vec<OwnedFd>> {
    let mut open = Vec::new();
    for hook in [c"sched_switch", c"sched_waking"] {
        let (code, license) = (RETURN_ZERO.as_ptr() as u64, c"GPL".as_ptr() as u64);
        let kind_and_length = RAW_TRACEPOINT | (RETURN_ZERO.len() as u64) << 32;
        let program =
            bpf(PROGRAM_LOAD, &[kind_and_length, code, license]).context("cannot load BPF")?;
        open.push(bpf(RAW_TRACEPOINT_OPEN, &[hook.as_ptr() as u64, program.as_raw_fd() as u64])?);
        open.push(program);
    }
    Ok(open)
}

/// `request` is the start of the command's `union bpf_attr`, on a little-endian machine.
fn bpf(command: libc::c_long, request: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: both commands only read the request and what it points to, and return a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(request)) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}
