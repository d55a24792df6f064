//! Finds a job's processes and threads. One that was found stays, even as an orphan.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use whyidle_agent_ebpf::{Landmarks, Life, Thread};

use super::descriptors::Holdings;
use super::task::{self, Task};
use super::{files, parse};
use crate::census;
use crate::clock;

const MAX_ANCESTORS: usize = 64;

pub struct Process {
    pub pid: i32,
    /// The id of its parent's first thread; 0 for the command.
    pub parent: u64,
    pub landmarks: Landmarks,
    pub holdings: Holdings,
    /// The folders of the cgroups that can throttle it.
    pub cpu_groups: Vec<String>,
    pub survey_due_ns: u64,
}

pub struct Tree {
    /// By id, which is also by age. One that has ended stays until its time is written.
    pub tasks: BTreeMap<u64, Task>,
    /// By the id of the first thread.
    pub processes: HashMap<u64, Process>,
    /// Births, new names and exits that the census has yet to learn of.
    pub changes: Vec<Life>,
    /// The id and start of the latest task with each tid.
    by_tid: HashMap<i32, (u64, u64)>,
    has_schedstat: bool,
    lists_children: bool,
    /// No birth is dated before this, since that time is written already.
    pub floor_ns: u64,
    /// Set while processes that were running already are taken in.
    found_ns: Option<u64>,
}

impl Tree {
    pub fn new() -> Self {
        // A kernel that keeps no scheduler statistics may still have the file, with zeros in it.
        let own = parse::schedstat(&files::text("/proc/thread-self/schedstat"));
        Self {
            tasks: BTreeMap::new(),
            processes: HashMap::new(),
            changes: Vec::new(),
            by_tid: HashMap::new(),
            has_schedstat: own.is_some_and(|counters| counters.turns > 0),
            lists_children: Path::new("/proc/thread-self/children").exists(),
            floor_ns: 0,
            found_ns: None,
        }
    }

    pub fn living(&self, tid: i32) -> Option<&Task> {
        self.tasks.get(&self.by_tid.get(&tid)?.0).filter(|task| task.ended_ns.is_none())
    }

    /// Adds processes that were running already, parents first, with their descendants.
    pub fn add_running(&mut self, pids: &[i32]) {
        self.grow();
        self.found_ns = Some(clock::now_ns());
        for pid in pids {
            let stat = files::stat(*pid);
            let parent = stat.and_then(|stat| self.living(stat.parent));
            self.add_process(*pid, parent.map_or(0, |parent| parent.life.thread));
        }
        self.grow();
        self.found_ns = None;
    }

    /// Stops following processes, and returns which. The child of one that stays would only be
    /// found again.
    pub fn release(&mut self, pids: &[i32], now_ns: u64) -> Vec<i32> {
        let stays = |id: &u64| {
            let task = self.tasks.get(id).filter(|task| task.ended_ns.is_none());
            task.is_some_and(|task| !pids.contains(&(task.life.pid as i32)))
        };
        let lineage =
            |id| std::iter::successors(Some(id), |id| Some(self.processes.get(id)?.parent));
        let leaving = pids.iter().copied().filter(|pid| {
            let first = self.living(*pid).map(|task| task.life.thread);
            first.is_some_and(|id| !lineage(id).take(MAX_ANCESTORS).any(|id| stays(&id)))
        });
        let leaving: Vec<_> = leaving.collect();
        for task in self.tasks.values_mut().filter(|task| task.ended_ns.is_none()) {
            if leaving.contains(&(task.life.pid as i32)) {
                (task.ended_ns, task.may_have_forked) = (Some(now_ns), false);
                task.close();
                self.changes.push(Life { at_ns: now_ns, change: Life::EXITED, ..task.life });
            }
        }
        leaving
    }

    /// Adds a process and its threads. `creator` is the thread that started it, or 0.
    pub fn add_process(&mut self, pid: i32, creator: u64) {
        let Some(id) = self.add_task(pid, pid, None, creator) else { return };
        let process = Process {
            pid,
            parent: self.tasks.get(&creator).map_or(0, |task| task.life.process),
            landmarks: Landmarks::default(),
            holdings: Holdings::default(),
            cpu_groups: Vec::new(),
            survey_due_ns: 0,
        };
        self.processes.insert(id, process);
    }

    fn add_task(&mut self, pid: i32, tid: i32, process: Option<u64>, creator: u64) -> Option<u64> {
        if self.living(tid).is_some() || pid as u32 == std::process::id() {
            return None;
        }
        let stat = parse::stat(&files::text(&format!("/proc/{pid}/task/{tid}/stat")))?;
        let is_known = self.by_tid.get(&tid).is_some_and(|(_, start)| *start == stat.start_ticks);
        if is_known || (matches!(stat.state, 'Z' | 'X') && creator != 0) {
            return None;
        }
        let started_ns = census::start_ns(stat.start_ticks) + task::tick_ns() / 2;
        let born_ns = started_ns.min(clock::now_ns()).max(self.floor_ns);
        // The command is taken to be as old as the recording, which has no other thread to ask.
        let born_ns = if creator == 0 { self.floor_ns } else { born_ns };
        let born_ns = self.found_ns.map_or(born_ns, |found_ns| started_ns.min(found_ns));
        let thread = Thread::id_of(tid as u32, born_ns);
        let life = Life {
            thread,
            process: process.unwrap_or(thread),
            creator,
            born_ns,
            at_ns: self.found_ns.unwrap_or(born_ns),
            name: census::name_bytes(&stat.name),
            tid: tid as u32,
            pid: pid as u32,
            host_pid: pid as u32,
            change: if self.found_ns.is_some() { Life::FOUND } else { Life::BORN },
        };
        self.changes.push(life);
        self.by_tid.insert(tid, (thread, stat.start_ticks));
        let task = if self.found_ns.is_some() { Task::found } else { Task::new };
        self.tasks.insert(thread, task(life, stat, self.has_schedstat));
        Some(thread)
    }

    /// Adds what the threads that have run have started, and what that has started in turn.
    pub fn grow(&mut self) {
        for _ in 0..MAX_ANCESTORS {
            let (mut processes, mut children) = (Vec::new(), Vec::new());
            for (id, task) in &mut self.tasks {
                if std::mem::take(&mut task.may_have_forked) {
                    processes.push((task.life.pid as i32, task.life.process));
                    children.extend(task.children().into_iter().map(|pid| (pid, *id)));
                }
            }
            if processes.is_empty() {
                return;
            }
            processes.sort_unstable();
            processes.dedup();
            for (pid, process) in processes {
                for tid in files::numbers_in(&format!("/proc/{pid}/task")).filter(|tid| *tid != pid)
                {
                    self.add_task(pid, tid, Some(process), process);
                }
            }
            children.into_iter().for_each(|(pid, creator)| self.add_process(pid, creator));
        }
    }

    /// Finds children on a kernel that does not list them.
    pub fn search(&mut self) {
        if !self.lists_children {
            files::numbers_in("/proc").for_each(|pid| self.adopt(pid, 1));
        }
    }

    /// Adds a process that descends from a known one, and those in between.
    pub fn adopt_descendant(&mut self, pid: i32) {
        self.adopt(pid, MAX_ANCESTORS);
    }

    fn adopt(&mut self, pid: i32, generations: usize) {
        if generations == 0 || self.living(pid).is_some() {
            return;
        }
        let Some(stat) = files::stat(pid) else { return };
        self.adopt(stat.parent, generations - 1);
        if let Some(parent) = self.living(stat.parent) {
            self.add_process(pid, parent.life.thread);
        }
    }

    /// Drops the threads that ended before `ns`.
    pub fn forget(&mut self, ns: u64) {
        self.tasks.retain(|_, task| task.ended_ns.is_none_or(|ended_ns| ended_ns >= ns));
        self.by_tid.retain(|_, (id, _)| self.tasks.contains_key(id));
        let used: std::collections::HashSet<_> =
            self.tasks.values().map(|task| task.life.process).collect();
        self.processes.retain(|id, _| used.contains(id));
    }
}
