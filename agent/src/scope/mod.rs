//! The daemon's scope: each GPU holder and its kin make a run, for as long as any of them lives.
//! So does each pod, job or container that is given a GPU.

mod family;
mod job;
mod kin;
mod lookout;
mod membership;
mod owned;
mod run;
mod table;

use std::collections::{HashMap, HashSet};

use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::Event;

pub use self::family::Family;
use self::job::{Job, Tie};
use self::kin::{Kin, Processes};
use self::lookout::Lookout;
use crate::Warn;
use crate::census::Census;
use crate::clock::{self, Clock, SECOND_NS};
use crate::flush::Flush;
use crate::owners::allocations::{Allocations, Given};
use crate::owners::kubernetes::Pod;
use crate::owners::{Owner, Owners};
use crate::proc::files;

/// A job that has held no GPU for this long is let go. If it takes one again, that is another run.
const LET_GO_AFTER_NS: u64 = 3600 * SECOND_NS;
/// NVML is polled once a second.
const GONE_AFTER_NS: u64 = 2500 * clock::MILLISECOND_NS;
/// A run that has ended is kept a little, in case a flush is lost.
const KEPT_NS: u64 = 30 * SECOND_NS;
/// While flushes are being lost, for this long.
const LONGEST_KEPT_NS: u64 = 3600 * SECOND_NS;
/// Longer than the kubelet waits before it restarts a container.
const RESTART_NS: u64 = 600 * SECOND_NS;
/// How soon a source's news, or a pod's first process, is looked for.
const EAGER_NS: u64 = 500 * clock::MILLISECOND_NS;

/// The processes to begin and to stop tracing. Parents come first.
#[derive(Default)]
pub struct Changes {
    pub adopt: Vec<i32>,
    pub release: Vec<i32>,
}

pub struct Scope {
    pub owners: Owners,
    allocations: Allocations,
    processes: Processes,
    listed: table::Listed,
    lookout: Lookout,
    jobs: Vec<Job>,
    ended: Vec<Job>,
    /// Runs whose processes may take a GPU again, with the pid and start of the oldest.
    let_go: Vec<(String, i32, u64)>,
    /// The start of each holder, in ticks, and when NVML last named it.
    holders: HashMap<i32, (u64, u64)>,
    has_lost_a_holder: bool,
    start_ns: u64,
    surveyed_ns: u64,
    /// The last time at which no flush was known to be lost.
    stored_ns: u64,
    clock: Clock,
    warn: Warn,
}

impl Scope {
    pub fn new(owners: Owners, (clock, start_ns): (Clock, u64), warn: Warn) -> Self {
        Self {
            owners,
            allocations: Allocations::default(),
            processes: Processes::new(),
            listed: table::Listed::default(),
            lookout: Lookout::default(),
            jobs: Vec::new(),
            ended: Vec::new(),
            let_go: Vec::new(),
            holders: HashMap::new(),
            has_lost_a_holder: false,
            start_ns,
            surveyed_ns: 0,
            stored_ns: start_ns,
            clock,
            warn,
        }
    }

    pub fn runs(&self) -> usize {
        self.jobs.len()
    }

    /// Those that have a run, with its id.
    pub fn pods(&self) -> impl Iterator<Item = (&Pod, &str)> {
        self.jobs.iter().filter_map(|job| Some((self.owners.pod(job.owner()?)?, &*job.row.run)))
    }

    /// Whether a holder has let go of its GPU since the last call.
    pub fn take_departure(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_a_holder)
    }

    /// Takes the pids that NVML has just named.
    pub fn admit(
        &mut self,
        holders: impl Iterator<Item = i32>,
        now_ns: u64,
        census: &mut Census,
    ) -> Changes {
        let mut new = Vec::new();
        for pid in holders.collect::<HashSet<_>>() {
            let known = self.holders.get(&pid).filter(|(_, at)| census.has_lived_since(pid, *at));
            let read = || Some(files::live_stat(pid)?.start_ticks);
            let Some(ticks) = known.map(|(ticks, _)| *ticks).or_else(read) else { continue };
            let before = self.holders.insert(pid, (ticks, now_ns));
            let job = self.jobs.iter_mut().rfind(|job| job.members.contains_key(&pid));
            match job.filter(|_| before.is_some_and(|(start, _)| start == ticks)) {
                Some(job) => job.held_ns = now_ns,
                None => new.push(pid),
            }
        }
        new.retain(|pid| *pid != own_pid());
        // Holders that wait for their owner's name come again with the next poll.
        let is_eager = now_ns >= self.surveyed_ns + EAGER_NS
            && (self.owners.has_news() || self.awaits_a_process());
        if new.is_empty() && !is_eager {
            Changes::default()
        } else {
            self.survey(&new, now_ns, census)
        }
    }

    /// Whether a pod has been given a GPU, and runs nothing yet.
    pub fn awaits_a_process(&self) -> bool {
        self.jobs.iter().any(|job| {
            matches!(job.owner(), Some(Owner::Pod(_))) && job.has_claim && job.members.is_empty()
        })
    }

    /// Finds who has joined and left. Call it every few seconds.
    pub fn review(&mut self, now_ns: u64, census: &mut Census) -> Changes {
        let before = self.holders.len();
        self.holders.retain(|_, (_, seen_ns)| now_ns < *seen_ns + GONE_AFTER_NS);
        self.has_lost_a_holder |= self.holders.len() < before;
        let is_empty = self.jobs.is_empty() && census.living_processes().next().is_none();
        if is_empty && self.is_quiet(now_ns) {
            return Changes::default();
        }
        self.survey(&[], now_ns, census)
    }

    /// Whether nothing suggests that a GPU has been given away.
    fn is_quiet(&mut self, now_ns: u64) -> bool {
        let Self { owners, lookout, .. } = self;
        if owners.needs_processes() || owners.has_news() {
            return false;
        }
        if !owners.learns_from_processes() {
            self.processes = Processes::new();
            return true;
        }
        !lookout.sees(now_ns, |place| owners.is_unexplored(place))
            && now_ns < self.surveyed_ns + lookout::rest_ns(self.processes.len())
    }

    fn survey(&mut self, new_holders: &[i32], now_ns: u64, census: &mut Census) -> Changes {
        let before = self.runs_by_pid();
        let is_due = |pid| before.contains_key(&pid) || new_holders.contains(&pid);
        table::refresh(&mut self.processes, &mut self.listed, now_ns, is_due);
        for job in &mut self.jobs {
            job.renew_kin(&self.processes, census, now_ns);
        }
        self.surveyed_ns = now_ns;
        // The oldest first: it may bring the others.
        let mut new_holders = new_holders.to_vec();
        new_holders.sort_by_key(|pid| self.age_order(*pid));
        let new_holders = self.renew_owned(&new_holders, now_ns, census);
        for job in self.jobs.iter_mut().filter(|job| job.held_ns + LET_GO_AFTER_NS < now_ns) {
            job.end(now_ns);
            self.let_go.retain(|(_, pid, start)| {
                files::live_stat(*pid).is_some_and(|stat| stat.start_ticks == *start)
            });
            let oldest = job.members.iter().min_by_key(|(pid, start)| (**start, **pid));
            self.let_go.extend(oldest.map(|(pid, start)| (job.row.run.clone(), *pid, *start)));
        }
        self.ended.extend(self.jobs.extract_if(.., |job| job.ended_ns.is_some()));
        new_holders.into_iter().for_each(|holder| self.found(holder, now_ns));

        let runs = self.runs_by_pid();
        let traced: HashSet<_> = census.living_processes().map(|(pid, _)| pid).collect();
        let is_new = |pid: &i32| !traced.contains(pid) && before.get(pid) != runs.get(pid);
        let mut adopt: Vec<_> = runs.keys().copied().filter(is_new).collect();
        adopt.sort_by_key(|pid| self.age_order(*pid));
        let has_left = |pid: &i32| !runs.contains_key(pid) && self.processes.contains_key(pid);
        let release = traced.into_iter().filter(has_left).collect();
        census.assign(runs.into_iter().map(|(pid, (run, _))| (pid, run)).collect());
        Changes { adopt, release }
    }

    fn age_order(&self, pid: i32) -> (Option<u64>, i32) {
        (self.processes.get(&pid).map(|entry| entry.stat.start_ticks), pid)
    }

    /// With each process's start. Of two jobs that have a process, the later one is the narrower.
    fn runs_by_pid(&self) -> HashMap<i32, (String, u64)> {
        let members = self.jobs.iter().flat_map(|job| {
            job.members.iter().map(|(pid, start)| (*pid, (job.row.run.clone(), *start)))
        });
        members.collect()
    }

    fn found(&mut self, holder: i32, now_ns: u64) {
        let Some(kin) = Kin::of(holder, own_pid(), &self.processes) else { return };
        let tie = Tie::Kin(kin.clone());
        let has_it = |job: &&mut Job| {
            job.members.contains_key(&holder) && (job.tie == tie || !kin.is_cgroup())
        };
        if let Some(job) = self.jobs.iter_mut().rfind(has_it) {
            job.held_ns = now_ns;
            return;
        }
        let mut members = Vec::from_iter(kin.members(&HashSet::new(), own_pid(), &self.processes));
        // An older job may be among a group's descendants, and stays its own.
        let mut others = self.jobs.iter().map(|job| &job.members);
        let position =
            others.rposition(|members| members.contains_key(&holder)).map_or(0, |at| at + 1);
        members
            .retain(|pid| !self.jobs[position..].iter().any(|job| job.members.contains_key(pid)));
        if !members.contains(&holder) {
            return;
        }
        let (mut row, mut started_ns) = run::describe(&kin, holder, &members, &self.processes);
        let earlier = self.let_go.iter().filter(|(run, ..)| run.starts_with(&row.run)).count();
        if earlier > 0 {
            row.run = format!("{}-{}", row.run, earlier + 1);
            started_ns = started_ns.max(now_ns.saturating_sub(run::LONGEST_LEAD_NS));
        }
        let mut job = Job::new(tie, row, started_ns, now_ns);
        job.labels = run::labels(&self.processes[&holder].place);
        job.set_members(members, &self.processes);
        self.jobs.insert(position, job);
    }

    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        self.clock = flush.clock;
        let stored_ns = if flush.repeat { self.stored_ns } else { flush.now_ns };
        self.stored_ns = stored_ns.max(flush.now_ns.saturating_sub(LONGEST_KEPT_NS));
        let given = self.owners.claims().iter().filter_map(|claim| {
            let job = self.jobs.iter().find(|job| job.owner() == Some(&claim.owner))?;
            Some(Given { claim, run: &job.row.run, since_ns: job.given_ns })
        });
        let end_of = |run: &str| {
            let job = self.jobs.iter().chain(&self.ended).find(|job| job.row.run == run)?;
            job.finished_ns.or(job.ended_ns)
        };
        let inventory = &self.owners.inventory;
        let events = self.allocations.update(&Vec::from_iter(given), inventory, end_of, flush);
        events.iter().for_each(|event| (self.warn)(&event.detail));
        evidence.add(self.allocations.rows(flush)).add(events);
        self.allocations.forget_before(self.stored_ns.saturating_sub(KEPT_NS));
        let ts = flush.clock.utc(flush.now_ns);
        evidence.add(self.owners.take_events().into_iter().map(|event| Event { ts, ..event }));

        let has_ended_within =
            |job: &Job, ns| job.ended_ns.is_some_and(|end| self.stored_ns < end + ns);
        let recent =
            self.ended.iter_mut().filter(|job| job.unwritten || has_ended_within(job, KEPT_NS));
        job::flush(self.jobs.iter_mut().chain(recent), flush, evidence);
        let is_over = |job: &mut Job| {
            !has_ended_within(job, if job.owner().is_some() { RESTART_NS } else { KEPT_NS })
        };
        self.ended.extract_if(.., is_over).for_each(|job| self.allocations.forget(&job.row.run));
    }
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

#[cfg(test)]
mod tests;
