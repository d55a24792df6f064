//! Polls on their way to the evidence: their holders' pids become process numbers first.

use std::collections::HashMap;

use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{GpuHolder, GpuProcessSample, GpuState};

use super::messages::Poll;
use crate::census::{Census, start_ns};
use crate::clock;
use crate::flush::Flush;
use crate::proc::files;

#[derive(Default)]
pub struct Polls {
    pub new: Vec<Poll>,
    /// With the process number of each pid in them.
    identified: Vec<(Poll, HashMap<i32, i64>)>,
}

/// Those that hold the GPU now. A sample of use can name a process that has ended, and whose pid is
/// another's, so it counts only where the driver gives no list.
pub fn pids(poll: &Poll) -> impl Iterator<Item = i32> {
    let holders = poll.holders.iter().map(|holder| holder.pid);
    let uses = poll.uses.iter().filter(|_| poll.state.holder_count.is_none());
    holders.chain(uses.map(|used| used.pid))
}

/// Whether the process that has this pid now was started at or after `at_ns`, to within a tick.
/// No process gets a context so soon.
fn is_reused(pid: i32, at_ns: u64) -> bool {
    let Some(stat) = files::stat(pid) else { return false };
    start_ns(stat.start_ticks + 1) > at_ns && start_ns(stat.start_ticks) <= clock::now_ns()
}

impl Polls {
    /// A holder can end, and its pid be another's, while the poll is on its way. `/proc` is asked
    /// about those for which `census` does not vouch.
    pub fn drop_reused(&mut self, census: Option<&Census>) {
        for Poll { holders, state, at_ns, .. } in &mut self.new {
            let is_known = |pid| census.is_some_and(|census| census.has_lived_since(pid, *at_ns));
            let gone =
                holders.extract_if(.., |it| !is_known(it.pid) && is_reused(it.pid, *at_ns)).count();
            state.holder_count = state.holder_count.map(|count| count - gone as i32);
        }
    }

    pub fn identify(&mut self, census: &mut Census) -> Vec<i32> {
        let mut seen = Vec::new();
        for poll in self.new.drain(..) {
            let mut numbers: HashMap<_, _> =
                pids(&poll).map(|pid| (pid, census.holder(pid, poll.at_ns))).collect();
            for used in &poll.uses {
                numbers.entry(used.pid).or_insert_with(|| census.past_holder(used.pid, poll.at_ns));
            }
            seen.extend(numbers.keys());
            self.identified.push((poll, numbers));
        }
        seen
    }

    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let (mut states, mut holders, mut uses, mut discarded) = (vec![], vec![], vec![], 0);
        for (poll, numbers) in self.identified.drain(..) {
            let (ts, gpu_uuid) = (flush.clock.utc(poll.at_ns), &poll.state.gpu_uuid);
            holders.extend(poll.holders.into_iter().map(|holder| GpuHolder {
                ts,
                gpu_uuid: gpu_uuid.clone(),
                process: numbers[&holder.pid],
                kind: holder.kind,
                memory_bytes: holder.memory_bytes,
                mig_uuid: holder.mig_uuid,
            }));
            let recent = poll.uses.iter().filter(|used| used.at_ns >= flush.start_ns);
            uses.extend(recent.map(|used| GpuProcessSample {
                ts: flush.clock.utc(used.at_ns),
                since_ts: used.since_ns.map(|ns| flush.clock.utc(ns)),
                gpu_uuid: gpu_uuid.clone(),
                process: numbers[&used.pid],
                busy_percent: used.reading.busy_percent,
                memory_busy_percent: used.reading.memory_busy_percent,
            }));
            discarded += poll.discarded;
            states.push(GpuState { ts, ..poll.state });
        }
        evidence.add(states).add(holders).add(uses);
        let detail = || "NVML gave samples that made no sense, which were left out".into();
        evidence.add(
            (discarded > 0).then(|| flush.event("nvml_samples_discarded", detail(), discarded)),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_is_younger_than_a_poll_is_not_the_one_that_it_names() {
        let before_ns = clock::now_ns();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let pid = child.id() as i32;
        let verdicts = [before_ns, clock::now_ns() + clock::SECOND_NS].map(|ns| is_reused(pid, ns));
        child.wait().unwrap();
        assert_eq!(verdicts, [true, false]);
    }
}
