//! The processes and threads that evidence refers to, each under a number that is never reused.

mod holders;
mod lookup;
mod sighting;

use std::collections::HashMap;

use bytemuck::Zeroable;
use whyidle_agent_ebpf::Life;
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Event, Process, Thread};

pub use self::lookup::start_ns;
use self::lookup::{from_proc, stat_of};
use crate::clock::SECOND_NS;
use crate::flush::Flush;
use crate::memory::{self, QuickMap};

/// NVML's samples of a process, and the kernel's sums, arrive after it has gone.
const REMEMBERED_NS: u64 = 30 * SECOND_NS;
/// In a fork storm they are forgotten sooner, which bounds memory.
const CROWD: usize = 2 * whyidle_agent_ebpf::MAX_THREADS as usize;
const REMEMBERED_IN_A_CROWD_NS: u64 = 3 * SECOND_NS;

/// A row and its lifetime, which becomes UTC only when it is written.
struct Entry<Row> {
    row: Row,
    started_ns: Option<u64>,
    ended_ns: Option<u64>,
    /// When tracing began, for a process that was running already.
    found_ns: Option<u64>,
    /// It left the scope at `ended_ns`, and runs on.
    has_left: bool,
    unwritten: bool,
}

impl<Row> Entry<Row> {
    fn new(row: Row, started_ns: Option<u64>) -> Self {
        Self { row, started_ns, ended_ns: None, found_ns: None, has_left: false, unwritten: true }
    }

    fn is_remembered(&self, since_ns: u64) -> bool {
        self.ended_ns.is_none_or(|ended_ns| ended_ns > since_ns)
    }
}

/// It changes whenever a thread is added or forgotten.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edition(i64, usize);

/// A thread's process.
struct Owner {
    pid: i32,
    process: u64,
}

/// A holder that the kernel does not trace.
struct Outsider {
    entry: Entry<Process>,
    start_ticks: Option<u64>,
    last_seen_ns: u64,
}

#[derive(Default)]
pub struct Census {
    /// The run and pid of the command, if one is recorded.
    command: Option<(String, i32)>,
    /// The daemon's runs, by pid.
    members: HashMap<i32, String>,
    last_number: i64,
    /// By the kernel's [`whyidle_agent_ebpf::Thread::id`].
    threads: QuickMap<u64, (Entry<Thread>, Owner)>,
    processes: QuickMap<u64, Entry<Process>>,
    /// How many of the threads have ended, and whether any is unwritten. Most flushes can then leave
    /// thousands of sleeping threads alone.
    ended_threads: usize,
    has_unwritten_threads: bool,
    /// Traced processes by pid. Older drivers give the host's pid even inside a container.
    by_pid: HashMap<i32, u64>,
    by_host_pid: HashMap<i32, u64>,
    outsiders: HashMap<i32, Outsider>,
    /// By pid: the number of the last process that NVML listed with it, and when.
    last_holders: HashMap<i32, (i64, u64)>,
}

impl Census {
    pub fn of_command(run: &str, pid: i32) -> Self {
        Self { command: Some((run.into(), pid)), ..Self::default() }
    }

    /// Says which run each process in scope belongs to. Their children follow them.
    pub fn assign(&mut self, members: HashMap<i32, String>) {
        let outsiders = self.outsiders.values_mut().map(|outsider| &mut outsider.entry);
        for entry in self.processes.values_mut().chain(outsiders) {
            let run = members.get(&entry.row.pid).filter(|_| entry.ended_ns.is_none());
            let may_move = entry.row.traced || entry.row.run.is_none();
            if may_move && run.is_some() && run != entry.row.run.as_ref() {
                (entry.row.run, entry.unwritten) = (run.cloned(), true);
            }
        }
        self.members = members;
    }

    pub fn members(&self) -> impl Iterator<Item = i32> {
        self.members.keys().copied()
    }

    pub fn observe(&mut self, life: &Life) {
        if life.change == Life::BORN || life.change == Life::FOUND {
            self.add(life);
        }
        let length = life.name.iter().position(|byte| *byte == 0).unwrap_or(life.name.len());
        let name = String::from_utf8_lossy(&life.name[..length]).into_owned();
        let ended_ns = (life.change == Life::EXITED).then_some(life.at_ns);
        // The id of a thread that is being reaped reads as 0, so only its birth gives one.
        if let Some((thread, _)) = self.threads.get_mut(&life.thread) {
            self.ended_threads += usize::from(ended_ns.is_some());
            self.ended_threads -= usize::from(thread.ended_ns.is_some());
            (thread.row.name, thread.ended_ns, thread.unwritten) = (name.clone(), ended_ns, true);
            self.has_unwritten_threads = true;
        }
        if (life.thread == life.process || life.change == Life::EXECUTED)
            && let Some(process) = self.processes.get_mut(&life.process)
        {
            (process.row.name, process.ended_ns, process.unwritten) = (Some(name), ended_ns, true);
        }
    }

    fn add(&mut self, life: &Life) {
        self.last_number += 1;
        let (number, pid) = (self.last_number, life.pid as i32);
        if life.thread == life.process {
            let found_ns = (life.change == Life::FOUND).then_some(life.at_ns);
            let parent = match found_ns {
                Some(_) => stat_of(pid).and_then(|stat| self.by_pid.get(&stat.ppid).copied()),
                None => self.threads.get(&life.creator).map(|(_, owner)| owner.process),
            };
            let parent = parent.and_then(|id| Some(&self.processes.get(&id)?.row));
            let run = (self.command.as_ref().map(|(run, _)| run))
                .or(found_ns.and(self.members.get(&pid)))
                .or(parent.and_then(|parent| parent.run.as_ref()));
            let mut row =
                Process { process: number, run: run.cloned(), traced: true, ..from_proc(pid) };
            row.parent = parent.map(|parent| parent.process);
            // One that has gone already was born with its parent's.
            if let Some(parent) = parent.filter(|_| row.cgroup.is_none()) {
                (row.uid, row.cgroup) = (row.uid.or(parent.uid), parent.cgroup.clone());
            }
            self.processes
                .insert(life.process, Entry { found_ns, ..Entry::new(row, Some(life.born_ns)) });
            self.by_pid.insert(pid, life.process);
            self.by_host_pid.insert(life.host_pid as i32, life.process);
        }
        let process = self.processes.get(&life.process).map_or(number, |found| found.row.process);
        let row = Thread { thread: number, process, tid: life.tid as i32, ..Thread::default() };
        let owner = Owner { pid, process: life.process };
        let before = self.threads.insert(life.thread, (Entry::new(row, Some(life.at_ns)), owner));
        self.ended_threads -= usize::from(before.is_some_and(|(old, _)| old.ended_ns.is_some()));
    }

    pub fn is_living(&self, kernel_id: u64) -> bool {
        self.threads.get(&kernel_id).is_some_and(|(thread, _)| thread.ended_ns.is_none())
    }

    pub fn living_threads(&self) -> impl Iterator<Item = u64> {
        self.threads.iter().filter(|(_, (thread, _))| thread.ended_ns.is_none()).map(|(id, _)| *id)
    }

    pub fn living_thread_count(&self) -> usize {
        self.threads.len() - self.ended_threads
    }

    /// Whether a traced process has had this pid without a break since before `ns`.
    pub fn has_lived_since(&self, pid: i32, ns: u64) -> bool {
        let process = self.by_pid.get(&pid).and_then(|id| self.processes.get(id));
        process.is_some_and(|it| it.ended_ns.is_none() && it.started_ns.is_some_and(|at| at < ns))
    }

    pub fn edition(&self) -> Edition {
        Edition(self.last_number, self.threads.len())
    }

    /// The pid and run of each traced process.
    pub fn living_processes(&self) -> impl Iterator<Item = (i32, Option<&String>)> {
        let living = self.processes.values().filter(|process| process.ended_ns.is_none());
        living.map(|process| (process.row.pid, process.row.run.as_ref()))
    }

    /// The row and start of each traced process.
    pub fn living_rows(&self) -> impl Iterator<Item = (&Process, u64)> {
        let living = self.processes.values().filter(|process| process.ended_ns.is_none());
        living.filter_map(|process| Some((&process.row, process.started_ns?)))
    }

    /// It grows with each new process or thread.
    pub fn last_number(&self) -> i64 {
        self.last_number
    }

    /// `None` unless all of the run's traced processes are known to have ended.
    pub fn last_exit_ns(&self, run: &String) -> Option<u64> {
        let of_run =
            self.processes.values().filter(|process| process.row.run.as_ref() == Some(run));
        of_run.map(|process| process.ended_ns).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn share_a_run(&self, one: u64, other: u64) -> bool {
        let process = |id| self.threads.get(&id).map(|(_, owner)| owner.process);
        self.command.is_some()
            || process(one) == process(other)
            || self.run_of_thread(one) == self.run_of_thread(other)
    }

    pub fn run_of_thread(&self, kernel_id: u64) -> Option<&str> {
        self.process_of(kernel_id)?.run.as_deref()
    }

    fn process_of(&self, kernel_id: u64) -> Option<&Process> {
        Some(&self.processes.get(&self.threads.get(&kernel_id)?.1.process)?.row)
    }

    /// The exit that the kernel will not report.
    pub fn last_life(&self, thread: u64, at_ns: u64) -> Life {
        let known = self.threads.get(&thread);
        let name = known.map(|(entry, _)| name_bytes(&entry.row.name)).unwrap_or_default();
        let process = known.map_or(0, |(_, owner)| owner.process);
        Life { thread, process, at_ns, name, change: Life::EXITED, ..Life::zeroed() }
    }

    /// The process's threads have ended only as far as tracing goes.
    pub fn note_untraced(&mut self, pid: i32) {
        let Some(id) = self.by_pid.remove(&pid) else { return };
        self.by_host_pid.retain(|_, other| *other != id);
        self.processes.entry(id).and_modify(|process| process.has_left = true);
    }

    /// Without its time.
    pub fn oom_kill(&self, life: &Life) -> Option<Event> {
        let Process { name, pid, run, .. } = self.process_of(life.thread)?;
        let name = name.as_deref().unwrap_or_default();
        let detail = format!("the kernel killed {name} (pid {pid}) for lack of memory");
        Some(Event {
            kind: "oom_kill".into(),
            detail,
            count: 1,
            run: run.clone(),
            ..Event::default()
        })
    }

    /// The number of a traced thread, and the pid of its process.
    pub fn thread(&self, kernel_id: u64) -> Option<(i64, i32)> {
        self.threads.get(&kernel_id).map(|(thread, owner)| (thread.row.thread, owner.pid))
    }

    /// Marks a thread as a caller of `libcuda` if it is not yet, and `check` finds so for its pid.
    pub fn check_cuda_caller(&mut self, kernel_id: u64, check: impl FnOnce(i32) -> bool) {
        if let Some((thread, owner)) = self.threads.get_mut(&kernel_id)
            && thread.row.has_called_cuda.is_none()
            && check(owner.pid)
        {
            (thread.row.has_called_cuda, thread.unwritten) = (Some(true), true);
            self.has_unwritten_threads = true;
        }
    }

    /// The kernel's id of the traced process that NVML calls `pid`.
    pub fn traced(&self, pid: i32) -> Option<u64> {
        self.by_pid.get(&pid).or_else(|| self.by_host_pid.get(&pid)).copied()
    }

    /// Writes what has changed. Call it after the sources, which add holders as they flush.
    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let utc = |ns: Option<u64>| ns.map(|ns| flush.clock.utc(ns));
        let is_due = |unwritten: &mut bool| std::mem::take(unwritten) || flush.repeat;
        let outsiders = self.outsiders.values_mut().map(|outsider| &mut outsider.entry);
        let processes = self.processes.values_mut().chain(outsiders).filter_map(|entry| {
            is_due(&mut entry.unwritten).then(|| Process {
                started_at: utc(entry.started_ns),
                ended_at: utc(entry.ended_ns.filter(|_| !entry.has_left)),
                traced_at: utc(entry.found_ns),
                ..entry.row.clone()
            })
        });
        evidence.add(flush.stamp(processes, |row| &mut row.ts));
        let is_any_due = is_due(&mut self.has_unwritten_threads);
        let threads = is_any_due.then(|| self.threads.values_mut()).into_iter().flatten();
        let threads = threads.filter_map(|(entry, _)| {
            let (started_at, ended_at) = (utc(entry.started_ns)?, utc(entry.ended_ns));
            is_due(&mut entry.unwritten).then(|| Thread {
                started_at,
                ended_at,
                ..entry.row.clone()
            })
        });
        evidence.add(flush.stamp(threads, |row| &mut row.ts));
        self.forget(flush.now_ns);
    }

    fn forget(&mut self, now_ns: u64) {
        let is_crowded = self.threads.len() > CROWD;
        let kept_ns = if is_crowded { REMEMBERED_IN_A_CROWD_NS } else { REMEMBERED_NS };
        let since_ns = now_ns.saturating_sub(kept_ns);
        if self.ended_threads > 0 {
            let old = self.threads.extract_if(|_, (thread, _)| !thread.is_remembered(since_ns));
            self.ended_threads -= old.count();
        }
        if !self.processes.values().all(|process| process.is_remembered(since_ns)) {
            // A process's first thread can end before its others.
            let used: QuickMap<_, _> =
                self.threads.values().map(|(_, owner)| (owner.process, ())).collect();
            self.processes.retain(|id, it| it.is_remembered(since_ns) || used.contains_key(id));
        }
        self.by_pid.retain(|_, id| self.processes.contains_key(id));
        self.by_host_pid.retain(|_, id| self.processes.contains_key(id));
        memory::shrink(&mut self.threads);
        memory::shrink(&mut self.processes);
        memory::shrink(&mut self.by_pid);
        memory::shrink(&mut self.by_host_pid);
        self.last_holders.retain(|_, (_, seen_ns)| now_ns < *seen_ns + holders::SAMPLES_LAG_NS);
        self.outsiders.retain(|_, outsider| now_ns < outsider.last_seen_ns + REMEMBERED_NS);
    }
}

pub fn name_bytes(name: &str) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
    bytes
}
