//! What the current thread is about to block on, from the registers it entered the kernel with.

use whyidle_agent_ebpf::{Activity, Call, Detail, State, Thread, token};

use crate::cuda::{self, within};
use crate::event_loop;
use crate::files::{describe, file_of, is_in_memory, name_mount};
use crate::kernel::{Registers, Task, call_class, call_detail, read, read_user};
use crate::maps::{at, landmarks};
use crate::threads::traced;

const ASK_TO_WAIT_NS: u64 = 500_000;
const POLL_ENTRY_BYTES: u64 = 8;
const POLL_ENTRIES_READ: u64 = 4;

/// Sets `thread.activity` to the wait that it now begins.
#[inline(always)]
pub fn begin_wait(task: Task, thread: &mut Thread) {
    let registers = task.registers();
    let number = registers.call_number();
    let call = call_class(number);
    let first = registers.get(at!(regs_arg0));
    thread.activity = Activity::of(State::KERNEL);
    thread.event_loop.epoll = 0;
    thread.stack_pointer = registers.get(at!(regs_sp));
    let wait = &mut thread.activity;
    match call {
        Call::DESCRIPTOR => describe(file_of(task, first as u32), wait),
        Call::PATH => describe_path_walk(task, wait),
        Call::POLL => describe_poll(task, first, registers.get(at!(regs_arg1)) as u32, wait),
        Call::SELECT if first as u32 == 0 => wait.state = State::TIMER,
        // The first argument is one more than the highest descriptor in any of the sets.
        Call::SELECT => describe(file_of(task, first as u32 - 1), wait),
        Call::EPOLL => {
            event_loop::begin_wait(thread, read(file_of(task, first as u32), at!(file_private)));
        }
        Call::FUTEX
            if landmarks(thread.process).is_some_and(|l| within(l.python_runtime, first)) =>
        {
            wait.state = State::GIL;
        }
        Call::FUTEX => {
            wait.state = State::FUTEX;
            // Only a wait that can time out needs to be recognized when it is repeated.
            if registers.get(at!(regs_arg3)) != 0 {
                wait.resource[0] = token(first);
            }
        }
        Call::SLEEP => wait.state = State::TIMER,
        Call::CHILD => wait.state = State::CHILD,
        Call::SIGNAL => wait.state = State::SIGNAL,
        Call::ASYNC_IO => wait.state = State::ASYNC_IO,
        Call::FILE_LOCK => {
            wait.state = State::FILE_LOCK;
            name_mount(read(file_of(task, first as u32), at!(file_mount)), wait);
        }
        _ => {}
    }
    if thread.activity.state == State::ASYNC_IO {
        describe(thread.ring_file, &mut thread.activity);
    }
    if thread.activity.state == State::FILE {
        thread.activity.detail = call_detail(number);
    }
    name_awaited_child(thread);
    // io_uring marks every wait as one for I/O.
    if call != Call::ASYNC_IO {
        refine_by_task_flags(task, registers, number, thread);
    }
    if thread.activity.state != State::GIL {
        let (site, process) =
            ([registers.get(at!(regs_ip)), thread.stack_pointer, first], thread.process);
        let search = || cuda::depth(registers, process);
        thread.activity.cuda = thread.last_search.recall_or(site, thread.since_ns, search);
    }
}

/// A wait for a child that has a time-out, as in Python's `subprocess`, is a loop of asking and sleeping.
#[inline(always)]
fn name_awaited_child(thread: &mut Thread) {
    let state = thread.activity.state;
    let has_just_asked = thread.since_ns < core::mem::take(&mut thread.asked_ns) + ASK_TO_WAIT_NS;
    if has_just_asked
        && (state == State::TIMER || state == State::CHILD)
        && let Some(child) = traced(thread.asked_tid as u32)
    {
        thread.activity.waker = child.id;
        thread.activity.state = if state == State::TIMER { State::CHILD_POLL } else { state };
    }
}

/// Any system call, or none, can stall on a page: the task's flags overrule the call.
#[inline(always)]
fn refine_by_task_flags(task: Task, registers: Registers, number: i32, thread: &mut Thread) {
    let state = thread.activity.state;
    if task.is_reclaiming() {
        thread.activity = Activity::of(State::MEMORY);
        return;
    }
    if state == State::FILE {
        return;
    }
    let file_fault = in_file_fault(registers, thread);
    let in_iowait = task.bit(at!(task_in_iowait));
    // A file page that was evicted a moment ago counts as a memory stall too, but it is a read.
    if task.bit(at!(task_in_memstall)) && !(file_fault && in_iowait) {
        thread.activity = Activity::of(State::MEMORY);
    } else if in_iowait || (file_fault && number < 0) {
        thread.activity = Activity::of(State::FILE);
        if file_fault {
            thread.activity.resource[0] = thread.fault_device;
            thread.activity.detail = Detail::FAULT;
        }
    } else if state == State::KERNEL {
        thread.activity.resource[0] = (number + 1) as u32;
    }
}

#[inline(always)]
pub fn in_file_fault(registers: Registers, thread: &Thread) -> bool {
    thread.fault_ip != 0 && thread.fault_ip == registers.get(at!(regs_ip))
}

#[inline(always)]
pub fn describe_path_walk(task: Task, wait: &mut Activity) {
    let walk: u64 = read(task.0, at!(task_path_walk));
    let mount: u64 = if walk == 0 { 0 } else { read(walk, at!(path_walk_mount)) };
    if mount == 0 || !is_in_memory(read(read(mount, at!(mount_super)), at!(super_magic))) {
        wait.state = State::FILE;
        name_mount(mount, wait);
    }
}

/// Of the first few descriptors, an outbound socket says the most; otherwise take the first.
#[inline(always)]
fn describe_poll(task: Task, entries: u64, count: u32, wait: &mut Activity) {
    if count == 0 {
        wait.state = State::TIMER;
    }
    for index in 0..POLL_ENTRIES_READ {
        if index >= count.into() {
            return;
        }
        let Some(descriptor) = read_user::<u32>(entries + index * POLL_ENTRY_BYTES) else { return };
        let mut candidate = Activity::of(State::KERNEL);
        describe(file_of(task, descriptor), &mut candidate);
        if candidate.state == State::OUTBOUND {
            *wait = candidate;
            return;
        }
        if wait.state == State::KERNEL {
            *wait = candidate;
        }
    }
}
