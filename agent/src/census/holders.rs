//! Which process NVML means by a pid.

use whyidle_pipeline::tables::Process;

use super::lookup::{from_proc, start_ns, stat_of};
use super::{Census, Entry, Outsider};
use crate::clock::SECOND_NS;

/// For how long NVML's samples of use name a process that has let go.
pub const SAMPLES_LAG_NS: u64 = 3 * SECOND_NS;
const MAX_ANCESTORS: usize = 64;

impl Census {
    /// The number of the process that NVML calls `pid`.
    pub fn holder(&mut self, pid: i32, now_ns: u64) -> i64 {
        let number = self.look_up(pid, now_ns);
        self.last_holders.insert(pid, (number, now_ns));
        number
    }

    /// The same for a process that has worked on a GPU, and holds it no longer.
    pub fn past_holder(&mut self, pid: i32, now_ns: u64) -> i64 {
        let last = self.last_holders.get(&pid).map(|(number, _)| *number);
        last.unwrap_or_else(|| self.look_up(pid, now_ns))
    }

    fn look_up(&mut self, pid: i32, now_ns: u64) -> i64 {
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
            run: self.run_of(pid),
            ..from_proc(pid)
        };
        let entry = Entry::new(row, started_ns);
        self.outsiders.insert(pid, Outsider { entry, start_ticks, last_seen_ns: now_ns });
        self.last_number
    }

    pub fn run_of(&self, pid: i32) -> Option<String> {
        let Some((run, command)) = &self.command else { return self.members.get(&pid).cloned() };
        let ancestors = std::iter::successors(Some(pid), |pid| Some(stat_of(*pid)?.ppid));
        ancestors.take(MAX_ANCESTORS).any(|ancestor| ancestor == *command).then(|| run.clone())
    }
}
