//! Short intervals are summed per window; one that crosses a window goes out as a span.

use whyidle_agent_ebpf::{ONE_INTERVAL, Span, State, Thread, WINDOW_NS};

use crate::maps::{send, setting};
use crate::probes;
use crate::sums::add;

#[inline(always)]
pub fn window_of(ns: u64) -> u64 {
    (ns + setting!(phase_ns)) / WINDOW_NS
}

/// For a moment that is not before the window. It spares a division.
#[inline(always)]
fn is_in(window: u64, ns: u64) -> bool {
    ns + setting!(phase_ns) < (window + 1) * WINDOW_NS
}

/// Accounts for the thread's activity up to `end_ns`, and begins the next interval there.
#[inline(always)]
pub fn close_interval(thread: &mut Thread, end_ns: u64) {
    let start_ns = thread.since_ns;
    if end_ns <= start_ns {
        return;
    }
    probes::stamp(thread, end_ns);
    let window = window_of(start_ns);
    let amount = ONE_INTERVAL + end_ns - start_ns;
    if is_in(window, end_ns) && add(thread.id, window, &thread.activity, amount) {
        thread.since_ns = end_ns;
    } else {
        send_span(thread, end_ns);
    }
}

/// Adds the time up to `end_ns` to the wait that has ended, without counting another one.
#[inline(never)]
pub fn extend_wait(thread: &mut Thread, end_ns: u64) {
    let (start_ns, window) = (thread.since_ns, window_of(thread.since_ns));
    if end_ns > start_ns
        && is_in(window, end_ns)
        && add(thread.id, window, &thread.woken_from, end_ns - start_ns)
    {
        thread.since_ns = end_ns;
    }
}

/// For a thread that is on this CPU. Once in a while its switch onto it is not seen.
#[inline(always)]
pub fn confirm_running(thread: &mut Thread) {
    if thread.activity.state == State::RUNNABLE {
        thread.activity.state = State::RUNNING;
    }
}

#[inline(always)]
pub fn send_span(thread: &mut Thread, end_ns: u64) {
    let start_ns = core::mem::replace(&mut thread.since_ns, end_ns);
    send(&Span { thread: thread.id, start_ns, end_ns, activity: thread.activity });
}
