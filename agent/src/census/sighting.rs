//! What tracing knows of a process that the kernel has named to another source.

use super::{Census, start_ns};
use crate::clock::MILLISECOND_NS;

/// `/proc` gives a start in ticks. No pid comes round again so soon.
const SAME_START_NS: u64 = 100 * MILLISECOND_NS;

pub struct Sighting<'a> {
    /// Its number in `processes`.
    pub process: i64,
    pub run: Option<&'a str>,
    pub exited_ns: Option<u64>,
}

impl Census {
    /// The run and pid of the command, if one is recorded.
    pub fn command(&self) -> Option<(&str, i32)> {
        self.command.as_ref().map(|(run, pid)| (run.as_str(), *pid))
    }

    /// The traced process with this pid and start. Without a start, one that has exited.
    pub fn sighting(&self, pid: i32, start_ticks: Option<u64>) -> Option<Sighting<'_>> {
        let entry = self.processes.get(self.by_pid.get(&pid)?)?;
        let is_same = match start_ticks {
            Some(ticks) => entry.started_ns?.abs_diff(start_ns(ticks)) < SAME_START_NS,
            None => entry.ended_ns.is_some(),
        };
        let (process, run) = (entry.row.process, entry.row.run.as_deref());
        is_same.then_some(Sighting { process, run, exited_ns: entry.ended_ns })
    }
}
