//! The scheduler's tracepoints, which move a thread between running, waiting and runnable.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use whyidle_agent_ebpf::{Activity, State, Thread};

use crate::account::{close_interval, confirm_running, extend_wait};
use crate::kernel::{Task, now_ns};
use crate::maps::at;
use crate::threads::traced;
use crate::{classify, event_loop, life, waker};

const TASK_BLOCKED: u32 = 0x1 | 0x2;
const TASK_STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
const TASK_DEAD: u32 = 0x80;
const IDLE_TASK: u32 = 0;
/// A longer delay was spent behind another task, before an idle CPU took the thread over.
const WAKE_UP_NS: u64 = 1_000_000;

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) -> i32 {
    let preempted = context.arg::<u64>(0) as u8 != 0;
    let (leaving, arriving) = (Task(context.arg(1)), Task(context.arg(2)));
    let mut arrived_ns = None;
    // The arrival has few branches; done first, it keeps the verifier's work small.
    if let Some(thread) = traced(arriving.tid()) {
        arrive(thread, leaving.tid() == IDLE_TASK, *arrived_ns.insert(now_ns()));
    }
    if let Some(thread) = traced(leaving.tid()) {
        leave(leaving, thread, preempted, arrived_ns.unwrap_or_else(now_ns));
    }
    0
}

#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) -> i32 {
    let task = Task(context.arg(0));
    let Some(thread) = traced(task.tid()) else { return 0 };
    if thread.activity.is_wait() {
        waker::end_wait(task, thread, now_ns());
        thread.woken_from = thread.activity;
        thread.activity = runnable(task);
    } else {
        thread.woken_early = 1;
    }
    0
}

#[inline(always)]
fn arrive(thread: &mut Thread, cpu_was_idle: bool, now_ns: u64) {
    if thread.activity.is_wait() && thread.woken_early == 1 {
        thread.activity = Activity::of(State::RUNNABLE);
    }
    // The time that an idle CPU takes to wake up belongs to the wait: no core was lacking.
    if cpu_was_idle && thread.woken_from.is_wait() && now_ns < thread.since_ns + WAKE_UP_NS {
        extend_wait(thread, now_ns);
    }
    close_interval(thread, now_ns);
    event_loop::resume(thread, now_ns);
    thread.activity = Activity::of(State::RUNNING);
    thread.woken_early = 0;
}

#[inline(always)]
fn leave(task: Task, thread: &mut Thread, preempted: bool, now_ns: u64) {
    confirm_running(thread);
    close_interval(thread, now_ns);
    thread.woken_from.state = State::RUNNING;
    // Before 5.18 the tracepoint has no argument for the state.
    let state = task.word(at!(task_state));
    if state & TASK_DEAD != 0 {
        life::end(task, thread, now_ns);
    } else if preempted || state & (TASK_BLOCKED | TASK_STOPPED_OR_TRACED) == 0 {
        thread.activity = runnable(task);
    } else if state & TASK_STOPPED_OR_TRACED != 0 {
        thread.activity = Activity::of(State::STOPPED);
    } else {
        classify::begin_wait(task, thread);
    }
}

#[inline(always)]
fn runnable(task: Task) -> Activity {
    Activity::of(if task.is_throttled() { State::THROTTLED } else { State::RUNNABLE })
}
