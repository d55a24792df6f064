//! The scope: threads are traced from their birth, if their creator is, to their last switch.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::bpf_get_ns_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use whyidle_agent_ebpf::{Life, State, Thread, loss};

use crate::kernel::{Task, current_tid, now_ns, read};
use crate::maps::{LANDMARKS, SPAWNER, at, count_loss, landmarks, send, setting};
use crate::threads::{self, traced};

/// An entry is too large for the stack, so it is filled in place.
static BLANK: Thread = Thread::BLANK;

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> i32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let (creator, parent_process, pid_level) = match traced(parent.tid()) {
        Some(parent) => (parent.id, parent.process, parent.pid_level),
        None if is_spawner() => (0, 0, read(read(parent.0, at!(task_ids)), at!(ids_level))),
        None => return 0,
    };
    let (tid, born_ns) = (child.tid(), now_ns());
    let id = Thread::id_of(tid, born_ns);
    let new_process = parent_process == 0 || tid == child.word(at!(task_pid));
    let Some(thread) = threads::add_or_replace(tid, &BLANK).then(|| traced(tid)).flatten() else {
        count_loss(loss::THREADS);
        return 0;
    };
    (thread.id, thread.creator, thread.pid_level) = (id, creator, pid_level);
    thread.woken_from.state = State::RUNNING;
    thread.process = if new_process { id } else { parent_process };
    (thread.born_ns, thread.since_ns, thread.activity.state) = (born_ns, born_ns, State::RUNNABLE);
    if new_process && let Some(inherited) = landmarks(parent_process) {
        let _ = LANDMARKS.insert(id, inherited, 0);
    }
    announce(child, thread, Life::BORN, born_ns, 0);
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(context: BtfTracePointContext) -> i32 {
    let (task, old_tid) = (Task(context.arg(0)), context.arg::<u64>(1) as u32);
    let Some(thread) = traced(old_tid) else { return 0 };
    thread.fault_ip = 0;
    thread.probed = Thread::BLANK.probed;
    let _ = LANDMARKS.remove(thread.process);
    announce(task, thread, Life::EXECUTED, now_ns(), 0);
    // A thread other than the first takes over the process's id when it calls exec.
    if task.tid() != old_tid {
        threads::add_or_replace(task.tid(), thread);
        threads::remove(old_tid);
    }
    0
}

#[btf_tracepoint(function = "task_rename")]
pub fn task_rename(context: BtfTracePointContext) -> i32 {
    let task = Task(context.arg(0));
    if let Some(thread) = traced(task.tid()) {
        announce(task, thread, Life::RENAMED, now_ns(), context.arg(1));
    }
    0
}

/// Fires in every `wait` call, also one that does not block. Its argument is 0 for "any child".
#[btf_tracepoint(function = "sched_process_wait")]
pub fn sched_process_wait(context: BtfTracePointContext) -> i32 {
    if let Some(thread) = traced(current_tid()) {
        let child: u64 = context.arg(0);
        thread.asked_ns = now_ns();
        thread.asked_tid = if child == 0 { 0 } else { read::<u32>(child, at!(ids_first)).into() };
    }
    0
}

/// Called at a thread's last switch. `sched_process_exit` fires too early: after it, the thread
/// still closes its pipes and wakes its parent.
#[inline(always)]
pub fn end(task: Task, thread: &Thread, now_ns: u64) {
    let is_first = thread.id == thread.process;
    if is_first && read::<u64>(read(task.0, at!(task_signal)), at!(signal_oom_memory)) != 0 {
        announce(task, thread, Life::OUT_OF_MEMORY, now_ns, 0);
    }
    announce(task, thread, Life::EXITED, now_ns, 0);
    if is_first {
        let _ = LANDMARKS.remove(thread.process);
    }
    threads::remove(task.tid());
}

#[inline(always)]
fn is_spawner() -> bool {
    let Some(&spawner) = SPAWNER.get(0).filter(|tid| **tid != 0) else { return false };
    let [device, inode] = setting!(pid_namespace);
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the helper writes no more than the size that it is given.
    unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of_val(&ids) as u32) };
    ids.pid == spawner
}

/// A task's id in the PID namespace at this depth.
#[inline(always)]
pub fn id_at_level(task: u64, level: u16) -> u32 {
    let offset = at!(ids_first) + u32::from(level) * (at!(ids_second) - at!(ids_first));
    read(read(task, at!(task_ids)), offset)
}

/// `new_name` is the kernel address of a name that the task is about to get, or 0.
#[inline(never)]
pub fn announce(task: Task, thread: &Thread, change: u32, at_ns: u64, new_name: u64) {
    let mut life = Life {
        thread: thread.id,
        process: thread.process,
        creator: thread.creator,
        born_ns: thread.born_ns,
        at_ns,
        name: read(task.0, at!(task_name)),
        tid: id_at_level(task.0, thread.pid_level),
        pid: id_at_level(read(task.0, at!(task_leader)), thread.pid_level),
        host_pid: task.word(at!(task_pid)),
        change,
    };
    if new_name != 0 {
        // SAFETY: the helper writes no more than the size that it is given.
        unsafe { bpf_probe_read_kernel_str(life.name.as_mut_ptr().cast(), 16, new_name as _) };
    }
    send(&life);
}
