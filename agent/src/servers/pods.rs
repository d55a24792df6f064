//! Keeps the roster in step with the annotations of the pods that have a run.

use std::collections::{HashMap, HashSet};

use super::annotations::targets_of;
use super::roster::Roster;
use super::settings::{Annotations, MAX_TARGETS, Target};
use crate::Warn;
use crate::clock::SECOND_NS;
use crate::scope::Scope;

/// A pod's address is reported a little after its server starts.
const LEAD_NS: u64 = 60 * SECOND_NS;

#[derive(Default)]
pub struct PodTargets {
    /// By pod: when it last lost a target. What its server had done by then may have been counted.
    dropped_ns: HashMap<String, u64>,
    problems: HashSet<String>,
}

impl PodTargets {
    pub fn renew(
        &mut self,
        (scope, which): (&Scope, Annotations),
        roster: &mut Roster,
        (start_ns, now_ns): (u64, u64),
        warn: Warn,
    ) {
        let (mut wanted, mut problems) = (Vec::new(), HashSet::new());
        for (pod, _) in scope.pods() {
            match targets_of(pod, which) {
                Ok(targets) => wanted.extend(targets),
                Err(problem) => _ = problems.insert(problem),
            }
        }
        let uid = |target: &Target| target.pod.as_ref().map(|pod| pod.uid.clone());
        self.dropped_ns.retain(|_, at_ns| now_ns < *at_ns + LEAD_NS);
        let gone = roster
            .entries
            .extract_if(.., |entry| entry.target.pod.is_some() && !wanted.contains(&entry.target));
        self.dropped_ns.extend(gone.filter_map(|entry| Some((uid(&entry.target)?, now_ns))));

        wanted.sort_by_key(Target::is_tentative);
        for target in wanted {
            if roster.entries.iter().any(|entry| entry.target == target) {
                continue;
            }
            if roster.entries.len() >= MAX_TARGETS {
                problems
                    .insert(format!("only {MAX_TARGETS} targets are scraped; annotate fewer pods"));
                break;
            }
            let dropped_ns = uid(&target).and_then(|uid| self.dropped_ns.get(&uid).copied());
            let since_ns = dropped_ns.unwrap_or(now_ns.saturating_sub(LEAD_NS)).max(start_ns);
            if let Err(error) = roster.add(target, since_ns) {
                problems
                    .insert(format!("no server is scraped, as a thread did not start: {error}"));
            }
        }
        problems.difference(&self.problems).for_each(|problem| warn(problem));
        self.problems = problems;
    }
}
