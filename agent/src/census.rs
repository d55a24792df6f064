//! The processes and threads that evidence refers to, each under a number that is never reused.

use std::collections::HashMap;

use nix::time::ClockId;
use whyidle_agent_ebpf::Life;
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Process, Thread};

use crate::clock::{self, SECOND_NS};
use crate::recording::Flush;

/// NVML's samples of a process, and the kernel's sums, arrive after it has gone.
const REMEMBERED_NS: u64 = 30 * SECOND_NS;
const MAX_ANCESTORS: usize = 64;

/// A row and its lifetime, which becomes UTC only when it is written.
struct Entry<Row> {
    row: Row,
    started_ns: Option<u64>,
    ended_ns: Option<u64>,
    unwritten: bool,
}

impl<Row> Entry<Row> {
    fn new(row: Row, started_ns: Option<u64>) -> Self {
        Self { row, started_ns, ended_ns: None, unwritten: true }
    }

    fn is_remembered(&self, now_ns: u64) -> bool {
        self.ended_ns.is_none_or(|ended_ns| now_ns < ended_ns + REMEMBERED_NS)
    }
}

/// A holder that the kernel does not trace.
struct Outsider {
    entry: Entry<Process>,
    start_ticks: Option<u64>,
    last_seen_ns: u64,
}

pub struct Census {
    run: String,
    command_pid: i32,
    last_number: i64,
    /// By the kernel's [`whyidle_agent_ebpf::Thread::id`].
    threads: HashMap<u64, (Entry<Thread>, i32)>,
    processes: HashMap<u64, Entry<Process>>,
    /// Traced processes by pid. Older drivers give the host's pid even inside a container.
    by_pid: HashMap<i32, u64>,
    by_host_pid: HashMap<i32, u64>,
    outsiders: HashMap<i32, Outsider>,
}

impl Census {
    pub fn new(run: &str, command_pid: i32) -> Self {
        Self {
            run: run.into(),
            command_pid,
            last_number: 0,
            threads: HashMap::new(),
            processes: HashMap::new(),
            by_pid: HashMap::new(),
            by_host_pid: HashMap::new(),
            outsiders: HashMap::new(),
        }
    }

    pub fn observe(&mut self, life: &Life) {
        if life.change == Life::BORN {
            self.add(life);
        }
        let length = life.name.iter().position(|byte| *byte == 0).unwrap_or(life.name.len());
        let name = String::from_utf8_lossy(&life.name[..length]).into_owned();
        let ended_ns = (life.change == Life::EXITED).then_some(life.at_ns);
        // The id of a thread that is being reaped reads as 0, so only its birth gives one.
        if let Some((thread, _)) = self.threads.get_mut(&life.thread) {
            (thread.row.name, thread.ended_ns, thread.unwritten) = (name.clone(), ended_ns, true);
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
            let row = Process {
                process: number,
                parent: self.threads.get(&life.creator).map(|(creator, _)| creator.row.process),
                run: Some(self.run.clone()),
                traced: true,
                ..from_proc(pid)
            };
            self.processes.insert(life.process, Entry::new(row, Some(life.born_ns)));
            self.by_pid.insert(pid, life.process);
            self.by_host_pid.insert(life.host_pid as i32, life.process);
        }
        let process = self.processes.get(&life.process).map_or(number, |found| found.row.process);
        let row = Thread { thread: number, process, tid: life.tid as i32, ..Thread::default() };
        self.threads.insert(life.thread, (Entry::new(row, Some(life.born_ns)), pid));
    }

    /// The number of a traced thread, and the pid of its process.
    pub fn thread(&self, kernel_id: u64) -> Option<(i64, i32)> {
        self.threads.get(&kernel_id).map(|(thread, pid)| (thread.row.thread, *pid))
    }

    /// Marks a thread as a caller of `libcuda` if it is not yet, and `check` finds so for its pid.
    pub fn check_cuda_caller(&mut self, kernel_id: u64, check: impl FnOnce(i32) -> bool) {
        if let Some((thread, pid)) = self.threads.get_mut(&kernel_id)
            && thread.row.has_called_cuda.is_none()
            && check(*pid)
        {
            (thread.row.has_called_cuda, thread.unwritten) = (Some(true), true);
        }
    }

    /// The kernel's id of the traced process that NVML calls `pid`.
    pub fn traced(&self, pid: i32) -> Option<u64> {
        self.by_pid.get(&pid).or_else(|| self.by_host_pid.get(&pid)).copied()
    }

    /// The number of the process that NVML calls `pid`.
    pub fn holder(&mut self, pid: i32, now_ns: u64) -> i64 {
        let traced = self.traced(pid).and_then(|id| self.processes.get(&id));
        if let Some(process) = traced.filter(|process| process.ended_ns.is_none()) {
            return process.row.process;
        }
        let stat = stat_of(pid);
        let started_ns = stat.as_ref().map(|stat| start_ns(stat.starttime));
        // A process that has ended keeps its pid until another one starts with it.
        if let Some(process) = traced.filter(|process| started_ns < process.ended_ns) {
            return process.row.process;
        }
        let start_ticks = stat.as_ref().map(|stat| stat.starttime);
        if let Some(known) = self.outsiders.get_mut(&pid)
            && (start_ticks.is_none() || start_ticks == known.start_ticks)
        {
            known.last_seen_ns = now_ns;
            return known.entry.row.process;
        }
        self.last_number += 1;
        let row = Process {
            process: self.last_number,
            name: stat.map(|stat| stat.comm),
            run: self.descends_from_command(pid).then(|| self.run.clone()),
            ..from_proc(pid)
        };
        let entry = Entry::new(row, started_ns);
        self.outsiders.insert(pid, Outsider { entry, start_ticks, last_seen_ns: now_ns });
        self.last_number
    }

    fn descends_from_command(&self, pid: i32) -> bool {
        let ancestors = std::iter::successors(Some(pid), |pid| Some(stat_of(*pid)?.ppid));
        ancestors.take(MAX_ANCESTORS).any(|ancestor| ancestor == self.command_pid)
    }

    /// Writes what has changed. Call it after the sources, which add holders as they flush.
    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let utc = |ns: Option<u64>| ns.map(|ns| flush.clock.utc(ns));
        let is_due = |unwritten: &mut bool| std::mem::take(unwritten) || flush.repeat;
        let outsiders = self.outsiders.values_mut().map(|outsider| &mut outsider.entry);
        let processes = self.processes.values_mut().chain(outsiders).filter_map(|entry| {
            let (started_at, ended_at) = (utc(entry.started_ns), utc(entry.ended_ns));
            is_due(&mut entry.unwritten).then(|| Process {
                started_at,
                ended_at,
                ..entry.row.clone()
            })
        });
        evidence.add(flush.stamp(processes, |row| &mut row.ts));
        let threads = self.threads.values_mut().filter_map(|(entry, _)| {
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
        self.threads.retain(|_, (thread, _)| thread.is_remembered(now_ns));
        self.processes.retain(|_, process| process.is_remembered(now_ns));
        self.by_pid.retain(|_, id| self.processes.contains_key(id));
        self.by_host_pid.retain(|_, id| self.processes.contains_key(id));
        self.outsiders.retain(|_, outsider| now_ns < outsider.last_seen_ns + REMEMBERED_NS);
    }
}

fn stat_of(pid: i32) -> Option<procfs::process::Stat> {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()
}

/// `/proc` gives a start in ticks on the boot clock, which also runs during suspend.
pub fn start_ns(ticks: u64) -> u64 {
    let suspended_ns = clock::read_ns(ClockId::CLOCK_BOOTTIME).saturating_sub(clock::now_ns());
    (ticks * (SECOND_NS / procfs::ticks_per_second())).saturating_sub(suspended_ns)
}

/// What `/proc` still has of a process. No command line or environment is read.
fn from_proc(pid: i32) -> Process {
    let found = procfs::process::Process::new(pid).ok();
    let groups = found.as_ref().and_then(|process| process.cgroups().ok());
    let mut groups = groups.map(|groups| groups.0).unwrap_or_default();
    // On a hybrid host, only the v1 hierarchies may name the container.
    groups.sort_by_key(|group| {
        (
            group.controllers.iter().any(|name| name == "cpu") && group.pathname != "/",
            group.pathname.len(),
        )
    });
    Process {
        pid,
        uid: found.and_then(|process| process.status().ok()).map(|status| status.ruid.into()),
        cgroup: groups.pop().map(|group| group.pathname),
        ..Process::default()
    }
}
