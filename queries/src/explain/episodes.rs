//! Joins the dips that belong together into episodes, and ranks those.

use super::{BASELINE_US, Dip, MINUTE_US, SECOND_US};

/// Only so many of the weightiest dips gather an episode around them.
const SEEDS: usize = 200;
/// A GPU that has one of these and was never seen to work has nothing to explain.
pub const RESTFUL: [&str; 6] =
    ["unallocated", "allocated_unused", "no_demand", "sleep", "unknown", "unobserved"];

/// The dips of one job, or of one mount or peer, at one time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Episode {
    pub start_us: i64,
    pub end_us: i64,
    /// In the order in which they began.
    pub dips: Vec<Dip>,
}

impl Episode {
    pub(super) fn of(mut dips: Vec<Dip>) -> Self {
        dips.sort_by(|a, b| (a.start_us, &a.device).cmp(&(b.start_us, &b.device)));
        end_with_the_job(&mut dips);
        // A late rank that never worked has been idle for longer than anyone waited.
        let seen = dips.iter().find(|dip| dip.baseline_us.is_some()).unwrap_or(&dips[0]);
        // And a free GPU stays free for longer.
        let end = |dips: &mut dyn Iterator<Item = &Dip>| dips.map(|dip| dip.end_us).max();
        let held = end(&mut dips.iter().filter(|dip| !dip.is_aside()));
        Self {
            start_us: seen.start_us,
            end_us: held.or(end(&mut dips.iter())).unwrap_or(seen.end_us),
            dips,
        }
    }

    pub fn length_us(&self) -> i64 {
        self.end_us - self.start_us
    }

    pub fn shares_a_gpu(&self, other: &Self) -> bool {
        self.dips.iter().any(|own| other.dips.iter().any(|dip| dip.device == own.device))
    }

    /// Whether its GPUs only became free.
    pub fn is_free(&self) -> bool {
        self.dips.iter().all(|dip| dip.cause == "unallocated")
    }

    /// From its nearer end; 0 within it. A GPU that became free is news for a minute.
    pub fn distance_us(&self, at_us: i64) -> i64 {
        let news_us = if self.is_free() { self.start_us + MINUTE_US } else { self.end_us };
        (self.start_us - at_us).max(at_us - self.end_us.min(news_us)).max(0)
    }
}

/// The late rank of a job that was killed stays idle too. But a rank that rests while others go on
/// waiting has become the late one.
fn end_with_the_job(dips: &mut [Dip]) {
    let waiters = dips.iter().filter(|dip| dip.late_gpu_uuid.is_some());
    let Some(last) = waiters.max_by_key(|dip| dip.end_us) else { return };
    let (end_us, was_killed) = (last.end_us, last.ends_in_rest);
    for dip in dips {
        if was_killed && (dip.start_us..dip.end_us).contains(&end_us) {
            (dip.end_us, dip.is_open) = (end_us, false);
        } else if dip.ends_in_rest && dip.end_us < end_us - MINUTE_US {
            (dip.ends_in_rest, dip.late_gpu_uuid) = (false, None);
        }
    }
}

impl Dip {
    pub(super) fn never_worked(&self) -> bool {
        self.baseline_us.is_none() && self.is_open && self.late_gpu_uuid.is_none()
    }

    pub(super) fn is_restful(&self) -> bool {
        self.never_worked() && RESTFUL.contains(&self.cause.as_str())
    }

    /// Time that no job is known to have lost.
    fn is_aside(&self) -> bool {
        ["unallocated", "unobserved"].contains(&self.cause.as_str())
    }

    fn is_start_up(&self) -> bool {
        self.baseline_us.is_none() && !self.is_open && self.late_gpu_uuid.is_none()
    }

    fn goes_with(&self, other: &Self) -> bool {
        let waits_for = |a: &Self, b: &Self| a.late_gpu_uuid.as_ref() == Some(&b.gpu_uuid);
        let same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
        if waits_for(self, other)
            || waits_for(other, self)
            || same(&self.late_gpu_uuid, &other.late_gpu_uuid)
        {
            return true;
        }
        let apart_seconds = self.start_us.abs_diff(other.start_us) / 1_000_000;
        let is_shared = ["storage", "network"].contains(&self.cause.as_str())
            && same(&self.resource, &other.resource);
        let are_unowned = self.run.is_none() && other.run.is_none() && self.host == other.host
            // With no run to go by, a blip beside a long stop is another job's.
            && [(self, other), (other, self)].iter().all(|(a, b)| a.end_us - a.start_us <= 10 * (b.end_us - b.start_us));
        self.baseline_us.is_some() == other.baseline_us.is_some()
            && self.is_steady == other.is_steady
            && self.is_restful() == other.is_restful()
            && (same(&self.run, &other.run) && apart_seconds <= 300
                || (same(&self.job, &other.job) || is_shared || are_unowned) && apart_seconds <= 60)
    }

    /// How likely it is what someone means by that time: the GPU-seconds that it lost, weighed down
    /// if it lies beside the time, began long before, or is routine. The weights are a matter of taste.
    fn weight_at(&self, at_us: i64) -> f64 {
        const BESIDE: f64 = 0.05;
        const OLD: f64 = 0.004;
        const ROUTINE: f64 = 0.3;
        const ASIDE: f64 = 0.1;
        /// Of a GPU that shows no change: as much as a stop of ten seconds beside the time.
        const UNCHANGED: f64 = 10.0 * BESIDE;

        let halved_at = |half_us: i64, us: i64| 1.0 / (1.0 + (us as f64 / half_us as f64).powi(2));
        let nearness = match (self.start_us - at_us).max(at_us - self.end_us) {
            distance_us @ SECOND_US.. => BESIDE * halved_at(MINUTE_US, distance_us),
            _ if self.never_worked() => return UNCHANGED,
            _ => halved_at(2 * MINUTE_US, at_us - self.start_us).max(OLD),
        };
        let kind = match self {
            dip if dip.is_aside() => ASIDE,
            dip if dip.is_start_up() || dip.cause == "no_demand" => ROUTINE,
            _ => 1.0,
        };
        let seconds = (self.end_us - self.start_us).min(BASELINE_US) as f64 / 1e6;
        (self.levels.0 - self.levels.1) * seconds * nearness * kind
    }

    /// Without a time, a lower class counts only where no higher one is found.
    fn class(&self) -> u8 {
        if self.is_aside() || self.is_restful() {
            0
        } else {
            2 - u8::from(self.is_start_up() || self.is_steady)
        }
    }
}

/// The best first. A restful dip only joins an episode, unless `any_may_lead`.
pub fn ranked(dips: &[Dip], at_us: Option<i64>, any_may_lead: bool) -> Vec<Episode> {
    let is_priced = dips.iter().all(|dip| dip.cost.is_some());
    let weight = |dip: &Dip| match at_us {
        Some(at_us) => (0, dip.weight_at(at_us)),
        None => (dip.class(), dip.cost.filter(|_| is_priced).unwrap_or(dip.gpu_seconds)),
    };
    let heavier = |a: &(u8, f64), b: &(u8, f64)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1));
    let mut left = Vec::from_iter(dips);
    left.sort_by(|a, b| heavier(&weight(a), &weight(b)));
    let mut found = Vec::new();
    while found.len() < SEEDS
        && let Some(index) = left.iter().position(|dip| any_may_lead || !dip.is_restful())
    {
        let seed = left.remove(index);
        let members = gather(seed, &left);
        left.retain(|dip| !members.iter().any(|member| std::ptr::eq(*member, *dip)));
        let class = weight(seed).0;
        let total =
            members.iter().map(|dip| weight(dip)).filter(|it| it.0 == class).map(|it| it.1).sum();
        found.push(((class, total), Episode::of(members.into_iter().cloned().collect())));
    }
    found.sort_by(|a, b| heavier(&a.0, &b.0));
    found.into_iter().map(|(_, episode)| episode).collect()
}

/// The seed, and whatever overlaps it and goes with it or with another member.
fn gather<'a>(seed: &'a Dip, all: &[&'a Dip]) -> Vec<&'a Dip> {
    let overlaps = |dip: &&Dip| dip.start_us < seed.end_us && dip.end_us > seed.start_us;
    let mut others = Vec::from_iter(all.iter().copied().filter(overlaps));
    let (mut members, mut next) = (vec![seed], 0);
    while let Some(&member) = members.get(next) {
        others.retain(|dip| {
            let joins = member.goes_with(dip) && members.iter().all(|it| it.device != dip.device);
            members.extend(joins.then_some(*dip));
            !joins
        });
        next += 1;
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU of the run that its name begins with, which falls from work to nothing.
    fn dip(device: &str, seconds: std::ops::Range<i64>, cause: &str) -> Dip {
        Dip {
            device: device.into(),
            gpu_uuid: device.into(),
            host: "h".into(),
            run: Some(device[..1].into()),
            job: None,
            start_us: seconds.start * 1_000_000,
            end_us: seconds.end * 1_000_000,
            baseline_us: Some(0),
            is_open: false,
            is_steady: false,
            ends_in_rest: false,
            cause: cause.into(),
            resource: (cause == "storage").then(|| "/nfs".into()),
            late_gpu_uuid: None,
            gpu_seconds: (seconds.end - seconds.start) as f64,
            cost: None,
            levels: (0.95, 0.0),
        }
    }

    fn best(dips: &[Dip], at: Option<i64>) -> String {
        let found = ranked(dips, at.map(|seconds| seconds * 1_000_000), false);
        Vec::from_iter(found[0].dips.iter().map(|dip| &*dip.device)).join(" ")
    }

    #[test]
    fn what_changed_at_that_time_wins_over_what_is_larger() {
        let dips = [
            dip("a0", 1510..1570, "peer_wait"),
            dip("a1", 1500..1570, "storage"),
            dip("b0", 1530..1570, "storage"),
            dip("c0", 100..3000, "no_demand"),
            dip("d0", 1700..2400, "network"),
            dip("e0", 1540..1544, "cpu"),
            dip("f0", 200..9000, "unallocated"),
            Dip { baseline_us: None, is_open: true, ..dip("a2", 0..9000, "allocated_unused") },
        ];
        assert_eq!(best(&dips, Some(1542)), "a1 a0 b0");
        assert_eq!(best(&dips, Some(1480)), "a1 a0 b0");
        assert_eq!(best(&dips, Some(2300)), "d0");
        assert_eq!(best(&dips, None), "c0");
    }
}
