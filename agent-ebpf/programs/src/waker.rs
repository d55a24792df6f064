//! Who or what is waking a thread.

use whyidle_agent_ebpf::{Activity, Call, EndedBy, State, Thread};

use crate::account::{close_interval, send_span};
use crate::event_loop;
use crate::files::{describe, file_of};
use crate::kernel::{SERVING_SOFTIRQ, Task, call_class, read};
use crate::maps::{at, setting};
use crate::threads::traced;

const PF_KTHREAD: u32 = 0x0020_0000;
const LONG_WAIT_NS: u64 = 5_000_000;
const CREATORS_FOLLOWED: usize = 4;

/// Closes the wait of `thread`, which the current context is waking.
#[inline(always)]
pub fn end_wait(task: Task, thread: &mut Thread, now_ns: u64) {
    let current = Task::current();
    let context = current.preempt_count();
    let in_softirq = context & SERVING_SOFTIRQ != 0;
    let mut waker = None;
    let ended_by = if is_cut_short(task, thread, now_ns) {
        EndedBy::SIGNAL
    } else if context & setting!(hardirq_mask) != 0 {
        EndedBy::INTERRUPT
    } else if let Some(found) = traced(current.tid()).filter(|_| !in_softirq || is_sending(current))
    {
        found.event_loop.has_woken |= u32::from(thread.activity.state != State::GIL);
        waker = Some(found);
        EndedBy::THREAD
    } else if in_softirq || current.word(at!(task_flags)) & PF_KTHREAD != 0 {
        EndedBy::KERNEL
    } else {
        EndedBy::OUTSIDER
    };
    thread.activity.ended_by = ended_by;
    let is_awaited_event = thread.event_loop.epoll == 0
        || event_loop::end_wait(thread, waker.as_ref().map_or(0, |waker| waker.id));
    if is_awaited_event && let Some(waker) = waker {
        close_before_birth(thread, waker);
        thread.activity.waker = waker.id;
    }
    close_interval(thread, now_ns);
}

/// Loopback packets are received in a soft interrupt inside the sender's own system call.
#[inline(always)]
fn is_sending(current: Task) -> bool {
    let registers = current.registers();
    if call_class(registers.call_number()) != Call::DESCRIPTOR {
        return false;
    }
    let mut target = Activity::of(State::KERNEL);
    describe(file_of(current, registers.get(at!(regs_arg0)) as u32), &mut target);
    target.state == State::OUTBOUND || target.state == State::INBOUND
}

/// Whoever kills a hung job is not what the job was waiting for. Only long waits are checked.
#[inline(always)]
fn is_cut_short(task: Task, thread: &Thread, now_ns: u64) -> bool {
    let state = thread.activity.state;
    if state == State::SIGNAL || now_ns < thread.since_ns + LONG_WAIT_NS {
        return false;
    }
    const SIGCHLD: u64 = 1 << (17 - 1);
    let shared: u64 = read(read(task.0, at!(task_signal)), at!(signal_pending));
    let pending = shared | read::<u64>(task.0, at!(task_pending));
    pending & !SIGCHLD & !read::<u64>(task.0, at!(task_blocked)) != 0
}

/// A waker that was born during the wait explains only the rest of it. The part before goes to
/// its nearest ancestor that was there all along: the shell, in `sh -c 'slow; echo done'`.
#[inline(always)]
fn close_before_birth(thread: &mut Thread, waker: &Thread) {
    if waker.born_ns <= thread.since_ns {
        return;
    }
    let mut ancestor = waker.creator;
    for _ in 0..CREATORS_FOLLOWED {
        match traced(Thread::tid_of(ancestor)) {
            Some(found) if found.id == ancestor && found.born_ns > thread.since_ns => {
                ancestor = found.creator;
            }
            _ => break,
        }
    }
    if ancestor != 0 {
        thread.activity.waker = ancestor;
        // Always a span: only a span supersedes the checkpoints of the wait.
        send_span(thread, waker.born_ns);
    }
}
