//! io_uring waits for files, sockets and timers alike, so note which file a thread last used.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use whyidle_agent_ebpf::ABSENT;

use crate::files::file_of;
use crate::kernel::{Task, current_tid, read};
use crate::maps::at;
use crate::threads::traced;

#[btf_tracepoint(function = "io_uring_file_get")]
pub fn io_uring_file_get(context: BtfTracePointContext) -> i32 {
    if let Some(thread) = traced(current_tid()) {
        thread.ring_file = file_of(Task::current(), context.arg::<u64>(1) as u32);
    }
    0
}

/// A registered file is not looked up, and shows only here.
#[btf_tracepoint(function = "io_uring_complete")]
pub fn io_uring_complete(context: BtfTracePointContext) -> i32 {
    if at!(ring_request_file) != ABSENT
        && let Some(thread) = traced(current_tid())
        && let file @ 1.. = read::<u64>(context.arg(1), at!(ring_request_file))
    {
        thread.ring_file = file;
    }
    0
}
