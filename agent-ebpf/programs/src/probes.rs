//! `--cuda-probes`: times synchronize and allocation calls, and orders what happens between them.
//!
//! When a thread returns from waiting for the GPU, the GPU has just fallen idle. What the thread
//! does first is therefore what the GPU waits for, and what it does last is hidden behind new work.

use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use whyidle_agent_ebpf::{Cuda, State, Thread};

use crate::account::close_interval;
use crate::kernel::{current_tid, now_ns};
use crate::threads::traced;

/// A quicker call found the GPU's work already done, at an unknown time.
const LEAST_WAIT_NS: u64 = 100_000;
const LEAST_STEP_NS: u64 = 1_000_000;
/// Steps grow with the time since the call, which keeps their number under 100.
const STEP_SHARE: u64 = 16;
/// After this long, the GPU has probably been given work and finished it, unseen.
const ORDER_HOLDS_NS: u64 = 2_000_000_000;

#[uprobe]
pub fn cuda_sync(_: ProbeContext) -> u32 {
    enter(Cuda::SYNC)
}

#[uprobe]
pub fn cuda_alloc(_: ProbeContext) -> u32 {
    enter(Cuda::ALLOC)
}

#[inline(always)]
fn enter(call: Cuda) -> u32 {
    if let Some(thread) = traced(current_tid()) {
        let now_ns = now_ns();
        close_interval(thread, now_ns);
        (thread.probed.call, thread.probed.entered_ns) = (call, now_ns);
    }
    0
}

#[uretprobe]
pub fn cuda_return(_: RetProbeContext) -> u32 {
    let Some(thread) = traced(current_tid()) else { return 0 };
    let now_ns = now_ns();
    close_interval(thread, now_ns);
    thread.activity.cuda = Cuda::OUTSIDE;
    let probed = &mut thread.probed;
    let call = core::mem::replace(&mut probed.call, Cuda::OUTSIDE);
    if call == Cuda::SYNC && now_ns > probed.entered_ns + LEAST_WAIT_NS {
        (probed.step, probed.step_state) = (1, State::RUNNING);
        (probed.other_ns, probed.synced_ns) = (0, now_ns);
    }
    0
}

/// Marks the interval that ends at `end_ns` with its call and its step.
#[inline(always)]
pub fn stamp(thread: &mut Thread, end_ns: u64) {
    let (probed, activity) = (&mut thread.probed, &mut thread.activity);
    if probed.call != Cuda::OUTSIDE {
        activity.cuda = probed.call;
    }
    if probed.step == 0 || probed.call == Cuda::SYNC {
        activity.step = 0;
        return;
    }
    let is_computing = !activity.is_wait() || activity.state == State::GIL;
    let state = if is_computing { State::RUNNING } else { activity.state };
    let (length_ns, since_sync_ns) = (end_ns - thread.since_ns, end_ns - probed.synced_ns);
    if state == probed.step_state {
        probed.other_ns = probed.other_ns.saturating_sub(length_ns);
    } else if probed.other_ns + length_ns < LEAST_STEP_NS.max(since_sync_ns / STEP_SHARE) {
        probed.other_ns += length_ns;
    } else {
        (probed.step, probed.step_state, probed.other_ns) = (probed.step + 1, state, 0);
    }
    activity.step = probed.step;
    if since_sync_ns > ORDER_HOLDS_NS {
        probed.step = 0;
    }
}
