//! One of the daemon's runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use whyidle_pipeline::tables::{Label, Run};
use whyidle_pipeline::{Evidence, Timestamp};

use super::kin::{Kin, Processes};
use super::own_pid;
use crate::census::Census;
use crate::flush::Flush;
use crate::owners::Owner;

/// What makes a process one of the job's.
#[derive(PartialEq)]
pub enum Tie {
    Kin(Kin),
    Owner(Owner),
}

pub struct Job {
    pub tie: Tie,
    pub row: Run,
    pub labels: BTreeMap<String, String>,
    pub started_ns: u64,
    /// By its scheduler's word, which can be from before this boot.
    pub started_at: Option<Timestamp>,
    pub ended_ns: Option<u64>,
    pub held_ns: u64,
    /// Since when it has had the devices that it is given, or was.
    pub given_ns: u64,
    /// When its scheduler took them back, where that is known.
    pub finished_ns: Option<u64>,
    pub has_claim: bool,
    /// With the start of each, in ticks.
    pub members: HashMap<i32, u64>,
    pub unwritten: bool,
}

impl Job {
    pub fn new(tie: Tie, row: Run, started_ns: u64, now_ns: u64) -> Self {
        Self {
            tie,
            row,
            labels: BTreeMap::new(),
            started_ns,
            started_at: None,
            ended_ns: None,
            held_ns: now_ns,
            given_ns: started_ns,
            finished_ns: None,
            has_claim: false,
            members: HashMap::new(),
            unwritten: true,
        }
    }

    pub fn owner(&self) -> Option<&Owner> {
        if let Tie::Owner(owner) = &self.tie { Some(owner) } else { None }
    }

    pub fn end(&mut self, ended_ns: u64) {
        (self.ended_ns, self.unwritten) = (self.ended_ns.or(Some(ended_ns)), true);
    }

    /// A job goes on through its survivors and what they started. A service that was restarted,
    /// or a group whose id is in use again, is another run.
    pub fn renew_kin(&mut self, processes: &Processes, census: &Census, now_ns: u64) {
        let Tie::Kin(kin) = &self.tie else { return };
        let is_same = |(pid, start): &(&i32, &u64)| {
            processes.get(pid).is_some_and(|entry| entry.stat.start_ticks == **start)
        };
        let survivors = self.members.iter().filter(is_same).map(|(pid, _)| *pid);
        let traced = census.living_processes().filter(|(_, run)| *run == Some(&self.row.run));
        let traced = traced.map(|(pid, _)| pid).filter(|pid| processes.contains_key(pid));
        let known: HashSet<_> = survivors.chain(traced).collect();
        let members = kin.members(&known, own_pid(), processes);
        if members.is_disjoint(&known) {
            self.end(census.last_exit_ns(&self.row.run).unwrap_or(now_ns));
        }
        self.set_members(members, processes);
    }

    pub fn set_members(&mut self, pids: impl IntoIterator<Item = i32>, processes: &Processes) {
        let with_start = |pid| (pid, processes[&pid].stat.start_ticks);
        self.members = pids.into_iter().map(with_start).collect();
    }
}

/// Writes those of the jobs that have changed, or that must be repeated.
pub fn flush<'a>(jobs: impl Iterator<Item = &'a mut Job>, flush: &Flush, evidence: &mut Evidence) {
    let (mut runs, mut labels) = (Vec::new(), Vec::new());
    for job in jobs {
        if !std::mem::take(&mut job.unwritten) && !flush.repeat {
            continue;
        }
        let started_at = job.started_at.unwrap_or(flush.clock.utc(job.started_ns));
        let ended_at = job.ended_ns.map(|ns| flush.clock.utc(ns).max(started_at));
        runs.push(Run { started_at, ended_at, ..job.row.clone() });
        labels.extend(job.labels.iter().map(|(key, value)| Label {
            run: Some(job.row.run.clone()),
            key: key.clone(),
            value: value.clone(),
            ..Label::default()
        }));
    }
    evidence.add(flush.stamp(runs, |row| &mut row.ts)).add(flush.stamp(labels, |row| &mut row.ts));
}
