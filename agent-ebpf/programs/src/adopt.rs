//! Takes in the threads of processes that were running before anyone asked for them.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use whyidle_agent_ebpf::{Life, MAX_WANTED, State, Thread, loss};

use crate::kernel::{Task, now_ns, read};
use crate::life::{announce, id_at_level};
use crate::maps::{at, count_loss};
use crate::threads::{self, traced};

const PF_EXITING: u32 = 0x4;

/// By process id in the agent's PID namespace: 1 if a thread that finds no room counts as a loss.
#[map]
static WANTED: HashMap<u32, u32> = HashMap::with_max_entries(MAX_WANTED, 0);

/// The scheduler may meet the thread at any moment, so its entry is complete before it goes in.
#[map]
static DRAFT: PerCpuArray<Thread> = PerCpuArray::with_max_entries(1, 0);

/// `struct bpf_iter__task`.
#[repr(C)]
pub struct Visit {
    meta: u64,
    task: u64,
}

/// Runs for each thread in the agent's PID namespace, when the agent reads the iterator.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn adopt(visit: &Visit) -> i32 {
    let task = Task(visit.task);
    if task.0 == 0 || is_exiting(task) {
        return 0;
    }
    let level: u16 = read(read(Task::current().0, at!(task_ids)), at!(ids_level));
    let leader: u64 = read(task.0, at!(task_leader));
    // SAFETY: entries are preallocated plain numbers.
    let Some(&counts) = (unsafe { WANTED.get(id_at_level(leader, level)) }) else { return 0 };
    let (tid, now_ns) = (task.tid(), now_ns());
    if traced(tid).is_none() {
        // SAFETY: the slot belongs to this CPU, and to this program alone.
        let Some(draft) = DRAFT.get_ptr_mut(0).map(|draft| unsafe { &mut *draft }) else {
            return 0;
        };
        let pid = task.word(at!(task_pid));
        let process = Thread::id_of(pid, read(leader, at!(task_start)));
        draft.born_ns = read(task.0, at!(task_start));
        draft.id = Thread::id_of(tid, draft.born_ns);
        draft.process = traced(pid).map_or(process, |first| first.process);
        (draft.since_ns, draft.pid_level) = (now_ns, level);
        (draft.activity.state, draft.woken_from.state) = (State::FOUND, State::RUNNING);
        if !threads::add(tid, draft) && counts != 0 {
            count_loss(loss::THREADS);
        }
    }
    let Some(thread) = traced(tid) else { return 0 };
    if thread.since_ns == now_ns {
        // Its last switch, which removes an entry, may have come first.
        if is_exiting(task) {
            threads::remove(tid);
            return 0;
        }
        if task.word(at!(task_state)) == 0 {
            thread.activity.state = State::RUNNABLE;
        }
    }
    announce(task, thread, Life::FOUND, now_ns, 0);
    0
}

#[inline(always)]
fn is_exiting(task: Task) -> bool {
    task.word(at!(task_flags)) & PF_EXITING != 0
}
