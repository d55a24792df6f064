//! The runs of pods, Slurm jobs and containers. Each is one run, whatever processes come and go
//! in it, from when it is given a GPU or first holds one.

use std::collections::{HashMap, HashSet};

use whyidle_pipeline::tables::Run;

use super::Scope;
use super::job::{Job, Tie};
use super::kin::Processes;
use super::run;
use crate::census::{self, Census};
use crate::clock::{Clock, SECOND_NS};
use crate::owners::{Owner, Process, Profile};

impl Scope {
    /// Returns those of the new holders that are no owner's.
    pub(super) fn renew_owned(
        &mut self,
        holders: &[i32],
        now_ns: u64,
        census: &Census,
    ) -> Vec<i32> {
        let was_ready = self.owners.is_ready();
        let processes = std::mem::take(&mut self.processes);
        let found = self.owners.survey(processes.iter().map(|(pid, entry)| Process {
            pid: *pid,
            start_ticks: entry.stat.start_ticks,
            name: &entry.stat.name,
            place: &entry.place,
        }));
        let claimants: HashSet<_> =
            self.owners.claims().iter().map(|one| one.owner.clone()).collect();
        self.identify_pods(now_ns);

        let (mut wanted, mut others) = (HashMap::new(), Vec::new());
        for holder in holders {
            match processes.get(holder).and_then(|entry| self.owners.owner_of(&entry.place)) {
                Some(owner) => _ = wanted.entry(owner).or_insert(Some(*holder)),
                None => others.push(*holder),
            }
        }
        // A holder can be moved into an owner's cgroup later.
        for holder in self.holders.keys() {
            let owner = processes.get(holder).and_then(|entry| self.owners.owner_of(&entry.place));
            owner.into_iter().for_each(|owner| _ = wanted.entry(owner).or_insert(Some(*holder)));
        }
        claimants.iter().for_each(|owner| _ = wanted.entry(owner.clone()).or_default());
        wanted.retain(|owner, _| !self.owners.is_awaited(owner));
        let start_of = |owner: &Owner| {
            let mut starts = found.get(owner)?.iter().map(|process| process.start_ticks);
            // Like a service, a container can be up for weeks before anyone wants a GPU in it.
            if matches!(owner, Owner::Container(_)) && !claimants.contains(owner) {
                let holder = wanted.get(owner).copied().flatten()?;
                return Some(run::start_ns(processes[&holder].stat.start_ticks, starts));
            }
            starts.next().map(census::start_ns)
        };
        for owner in wanted.keys() {
            // What the first answer tells of was there before the agent.
            let seen_ns = if was_ready { now_ns } else { self.start_ns };
            let oldest = found.get(owner).map(|all| census::start_ns(all[0].start_ticks));
            let since_ns = oldest.unwrap_or(seen_ns);
            self.take_up(owner, start_of(owner).unwrap_or(since_ns), since_ns, now_ns);
        }

        for job in self.jobs.iter_mut().filter(|job| job.ended_ns.is_none()) {
            let Some(owner) = job.owner().cloned() else { continue };
            let all = found.get(&owner).map_or(&[][..], Vec::as_slice);
            let workers = all.iter().filter(|process| !process.is_keeper());
            let workers: Vec<_> = workers.map(|process| process.pid).collect();
            job.set_members(workers.iter().copied(), &processes);
            if let Some(started_ns) = start_of(&owner).filter(|ns| ns + SECOND_NS < job.started_ns)
            {
                (job.started_ns, job.unwritten) = (started_ns, true);
            }
            job.learn(self.owners.profile(&owner), self.clock, now_ns);
            job.describe(wanted.get(&owner).copied().flatten(), &workers, &processes);

            let had_claim = std::mem::replace(&mut job.has_claim, claimants.contains(&owner));
            if job.has_claim || wanted.contains_key(&owner) {
                job.held_ns = now_ns;
            } else if workers.is_empty() && (all.is_empty() || job.finished_ns.is_some()) {
                // A pod's grant outlasts its processes. The others' are known only through them.
                let was_granted = had_claim && owner.kind() == "pod";
                let last_exit_ns = census.last_exit_ns(&job.row.run);
                let ended_ns = job.finished_ns.max(last_exit_ns);
                let is_known = !was_granted || job.finished_ns.is_some();
                job.end(ended_ns.filter(|_| is_known).unwrap_or(now_ns));
            }
        }
        drop(found);
        self.processes = processes;
        self.end_absorbed(now_ns);
        self.name_ended_pods(now_ns);
        others
    }

    /// A job of kin is over once all its processes have moved to owners' runs.
    fn end_absorbed(&mut self, now_ns: u64) {
        let (owned, kin): (Vec<_>, Vec<_>) =
            self.jobs.iter_mut().partition(|job| job.owner().is_some());
        let is_owned = |pid: &i32| owned.iter().any(|job| job.members.contains_key(pid));
        for job in kin {
            if job.members.keys().all(is_owned) {
                job.end(now_ns);
            }
        }
    }

    /// A short pod can come and go while the API server is away.
    fn name_ended_pods(&mut self, now_ns: u64) {
        for job in &mut self.ended {
            let Some(owner) = job.owner().filter(|owner| owner.kind() == "pod") else { continue };
            let pod = self.owners.identify(owner).unwrap_or_else(|| owner.clone());
            let profile = self.owners.profile(&pod);
            // Else it is a later pod of the same name.
            if profile.started_at.map(|at| self.clock.ns_of(at)) <= job.ended_ns {
                job.learn(profile, self.clock, now_ns);
            }
        }
    }

    /// A pod that had only a name keeps its run when its UID is learned, unless its processes have
    /// one already.
    fn identify_pods(&mut self, now_ns: u64) {
        for at in 0..self.jobs.len() {
            let Some(pod) = self.jobs[at].owner().and_then(|old| self.owners.identify(old)) else {
                continue;
            };
            self.jobs[at].learn(self.owners.profile(&pod), self.clock, now_ns);
            match self.jobs.iter_mut().find(|job| job.owner() == Some(&pod)) {
                Some(heir) => {
                    heir.given_ns = now_ns;
                    self.jobs[at].end(now_ns);
                }
                None => self.jobs[at].tie = Tie::Owner(pod),
            }
        }
    }

    /// Makes sure that the owner has a run. One that is restarted or requeued has its old one.
    fn take_up(&mut self, owner: &Owner, started_ns: u64, since_ns: u64, now_ns: u64) {
        let is_its = |job: &Job| job.owner() == Some(owner);
        if self.jobs.iter().any(is_its) {
            return;
        }
        let profile = self.owners.profile(owner);
        let mut job = match self.ended.iter().position(is_its) {
            Some(at) => self.ended.swap_remove(at),
            None => {
                let row = Run { run: profile.run, kind: owner.kind().into(), ..Run::default() };
                Job::new(Tie::Owner(owner.clone()), row, started_ns, now_ns)
            }
        };
        job.given_ns = profile.started_at.map_or(since_ns, |at| self.clock.ns_of(at).min(now_ns));
        (job.ended_ns, job.finished_ns, job.unwritten) = (None, None, true);
        // A later pod of the same name, or a requeued job with a new SLUID, takes over the id.
        self.ended.retain(|old| old.row.run != job.row.run);
        self.jobs.push(job);
    }
}

impl Job {
    /// What was learned once is kept when a source forgets it.
    fn learn(&mut self, profile: Profile, clock: Clock, now_ns: u64) {
        let before = (self.row.clone(), self.started_at);
        self.row.workload = profile.workload.unwrap_or(before.0.workload.clone());
        self.row.user_name = profile.user_name.or(self.row.user_name.take());
        // The API server's clock is another.
        let started_at = profile.started_at.filter(|at| *at <= clock.utc(now_ns));
        self.started_at = self.started_at.or(started_at);
        self.finished_ns = profile.finished_at.map(|at| clock.ns_of(at).min(now_ns));
        self.unwritten |= (&self.row.workload, &self.row.user_name, self.started_at)
            != (&before.0.workload, &before.0.user_name, before.1);
        for (key, value) in profile.labels {
            self.unwritten |= self.labels.insert(key, value.clone()) != Some(value);
        }
    }

    /// Takes from its processes what no source has told.
    fn describe(&mut self, holder: Option<i32>, workers: &[i32], processes: &Processes) {
        let mut workers_own = workers.iter().filter(|pid| processes[pid].stat.name != "slurmstepd");
        let Some(pid) = holder.or(workers_own.next().copied()) else { return };
        if self.row.workload.is_empty() {
            (self.row.workload, self.unwritten) = (run::command(pid, workers, processes), true);
        }
        if self.row.user_name.is_none() {
            self.row.user_name = run::user_of(pid);
            self.unwritten |= self.row.user_name.is_some();
        }
    }
}
