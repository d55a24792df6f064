//! Which run a process is in, for sources that hear from processes.

use super::Scope;
use crate::owners::cgroup::Place;

impl Scope {
    /// The narrowest run that had this process at the last survey.
    pub fn run_with(&self, pid: i32, start_ticks: u64) -> Option<&str> {
        let job = self.jobs.iter().rfind(|job| job.members.get(&pid) == Some(&start_ticks))?;
        Some(&job.row.run)
    }

    /// The run of the pod, Slurm job or container that this place is in.
    pub fn run_at(&self, place: &Place) -> Option<&str> {
        let owner = self.owners.owner_of(place)?;
        Some(&self.jobs.iter().find(|job| job.owner() == Some(&owner))?.row.run)
    }

    /// `None` while the run goes on.
    pub fn end_of_run(&self, run: &str, now_ns: u64) -> Option<u64> {
        let job = self.jobs.iter().chain(&self.ended).find(|job| job.row.run == run);
        job.map_or(Some(now_ns), |job| job.ended_ns)
    }
}
