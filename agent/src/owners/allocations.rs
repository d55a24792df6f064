//! Turns what is given to whom at each flush into the intervals of `allocations`.

use std::collections::{BTreeMap, HashMap};

use whyidle_pipeline::tables::{Allocation, Event};

use super::inventory::{Device, Inventory, Target};
use super::{Claim, Owner};
use crate::clock::SECOND_NS;
use crate::flush::Flush;

/// NVML tells of its cards one by one, and of their slices later.
const UNKNOWN_AFTER_NS: u64 = 3 * SECOND_NS;

/// A claim, and the run that has it.
pub struct Given<'a> {
    pub claim: &'a Claim,
    pub run: &'a str,
    /// When the run began. It was given its devices then, however late that is learned.
    pub since_ns: u64,
}

#[derive(Clone, PartialEq)]
struct Terms {
    units: u32,
    sharing: Option<&'static str>,
    source: &'static str,
    is_identified: bool,
}

struct Interval {
    run: String,
    target: Target,
    terms: Terms,
    start_ns: u64,
    end_ns: Option<u64>,
    is_written: bool,
}

#[derive(Default)]
pub struct Allocations {
    intervals: Vec<Interval>,
    /// When each device was last given up: by anyone, and by each run.
    freed: HashMap<(Target, Option<String>), u64>,
    /// What each id meant last. While NVML is away, that holds.
    meanings: HashMap<Device, Vec<Target>>,
    /// Since when an id has matched nothing. `None` once that has been said.
    unmatched: HashMap<Device, Option<u64>>,
}

impl Allocations {
    /// `end_of` says when a run lost its devices, if that is known better than by this call.
    pub fn update(
        &mut self,
        given: &[Given],
        inventory: &Inventory,
        end_of: impl Fn(&str) -> Option<u64>,
        flush: &Flush,
    ) -> Vec<Event> {
        let events = self.resolve(given, inventory, flush);
        let mut current = BTreeMap::<_, (Terms, u64)>::new();
        for Given { claim, run, since_ns } in given {
            for target in self.meanings.get(&claim.device).into_iter().flatten() {
                let terms = Terms {
                    units: claim.units,
                    sharing: claim.sharing,
                    source: claim.owner.grantor(),
                    is_identified: !matches!(claim.owner, Owner::ListedPod { .. }),
                };
                let since_ns = claim.earliest_ns.max(*since_ns);
                current.entry((run.to_string(), target.clone())).or_insert((terms, since_ns));
            }
        }
        for open in self.intervals.iter_mut().filter(|interval| interval.end_ns.is_none()) {
            let key = (open.run.clone(), open.target.clone());
            if current.get(&key).is_some_and(|(terms, _)| *terms == open.terms) {
                current.remove(&key);
                continue;
            }
            // What earlier flushes have written cannot be taken back.
            let end_ns = end_of(&open.run).unwrap_or(flush.to_ns).max(flush.from_ns);
            let end_ns = end_ns.min(flush.now_ns).max(open.start_ns);
            (open.end_ns, open.is_written) = (Some(end_ns), false);
            for run in [None, Some(key.0)] {
                let freed_ns = self.freed.entry((key.1.clone(), run)).or_default();
                *freed_ns = end_ns.max(*freed_ns);
            }
        }
        for ((run, target), (terms, since_ns)) in current {
            let rival = terms.sharing.map(|_| run.clone());
            let start_ns =
                self.freed.get(&(target.clone(), rival)).map_or(since_ns, |ns| since_ns.max(*ns));
            let (end_ns, is_written) = (None, false);
            self.intervals.push(Interval { run, target, terms, start_ns, end_ns, is_written });
        }
        events
    }

    fn resolve(&mut self, given: &[Given], inventory: &Inventory, flush: &Flush) -> Vec<Event> {
        let is_given = |device: &Device| given.iter().any(|one| one.claim.device == *device);
        self.meanings.retain(|device, _| is_given(device));
        self.unmatched.retain(|device, _| is_given(device));
        let mut events = Vec::new();
        for Given { claim: Claim { owner, device, .. }, run, .. } in given {
            let targets = inventory.resolve(device);
            if !targets.is_empty() {
                self.unmatched.remove(device);
                self.meanings.insert(device.clone(), targets);
            } else if inventory.is_current {
                let since = self.unmatched.entry(device.clone()).or_insert(Some(flush.now_ns));
                if since.take_if(|ns| *ns + UNKNOWN_AFTER_NS < flush.now_ns).is_some() {
                    self.meanings.remove(device);
                    let detail = format!(
                        "{} gave {device} to {run}, but NVML lists no such device, so the run pays only for what it holds; compare with `nvidia-smi -L`",
                        owner.grantor()
                    );
                    let event = flush.event("device_not_found", detail, 1);
                    events.push(Event { run: Some(run.to_string()), ..event });
                }
            }
        }
        events
    }

    pub fn rows(&mut self, flush: &Flush) -> Vec<Allocation> {
        let due = self.intervals.iter_mut().filter_map(|interval| {
            let is_written = std::mem::replace(&mut interval.is_written, true);
            let Interval { run, target, terms, start_ns, end_ns, .. } = &*interval;
            (end_ns.is_none() || !is_written || flush.repeat).then(|| Allocation {
                ts: flush.growing_since(*start_ns),
                end_ts: flush.clock.utc(end_ns.unwrap_or(flush.to_ns)),
                gpu_uuid: target.gpu_uuid.clone(),
                mig_uuid: target.mig_uuid.clone(),
                run: run.clone(),
                units: terms.units.try_into().unwrap_or(i32::MAX),
                sharing: terms.sharing.map(Into::into),
                source: terms.source.into(),
                is_identified: terms.is_identified,
            })
        });
        due.filter(|row| row.ts < row.end_ts).collect()
    }

    /// An interval that has ended is kept until this, in case a flush is lost.
    pub fn forget_before(&mut self, ns: u64) {
        self.intervals.retain(|interval| interval.end_ns.is_none_or(|end_ns| ns < end_ns));
    }

    pub fn forget(&mut self, run: &str) {
        self.freed.retain(|(_, own), _| own.as_deref() != Some(run));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;
    use crate::owners::device::DeviceId;
    use crate::owners::inventory::tests::three_cards;

    /// A run, its device, its start, and its units if it shares.
    type Grant<'a> = (&'a str, &'a str, u64, Option<u32>);

    /// A flush of the two seconds up to `now`. The recording began at 10, and a day begins at 100.
    fn flush(all: &mut Allocations, now: u64, grants: &[Grant], end: Option<u64>) -> Vec<String> {
        let flush = Flush {
            clock: Clock::with_offset((86_400 - 100) * SECOND_NS as i64),
            now_ns: now * SECOND_NS,
            start_ns: 10 * SECOND_NS,
            from_ns: (now - 2) * SECOND_NS,
            to_ns: now * SECOND_NS,
            repeat: false,
        };
        let claim = |(run, device, _, units): &Grant| Claim {
            owner: Owner::Pod((*run).into()),
            device: Device::Id(DeviceId::parse(device).unwrap()),
            units: units.unwrap_or(1),
            sharing: units.map(|_| "time-slicing"),
            earliest_ns: 0,
        };
        let claims: Vec<_> = grants.iter().map(claim).collect();
        let given = claims.iter().zip(grants);
        let given =
            given.map(|(claim, all)| Given { claim, run: all.0, since_ns: all.2 * SECOND_NS });
        let end_of = |_: &str| end.map(|second| second * SECOND_NS);
        let events = all.update(&Vec::from_iter(given), &three_cards(), end_of, &flush);
        let second = |us: i64| us / 1_000_000 - (86_400 - 100);
        let rows = all.rows(&flush).into_iter();
        rows.map(|row| {
            format!("{} {}-{} x{}", row.run, second(row.ts.0), second(row.end_ts.0), row.units)
        })
        .chain(events.into_iter().map(|event| event.kind))
        .collect()
    }

    #[test]
    fn a_device_passes_from_run_to_run_at_the_finish_time_with_no_overlap() {
        let all = &mut Allocations::default();
        assert_eq!(flush(all, 20, &[("a", "0", 5, None)], None), ["a 10-20 x1"]);
        assert_eq!(
            flush(all, 22, &[("b", "GPU-a", 19, None)], Some(21)),
            ["a 10-21 x1", "b 21-22 x1"]
        );
        assert_eq!(flush(all, 24, &[], Some(15)), ["b 21-22 x1"]);
        assert!(flush(all, 26, &[], None).is_empty());
    }

    #[test]
    fn sharers_keep_their_own_starts_and_each_day_has_its_own_rows() {
        let (all, b) = (&mut Allocations::default(), ("b", "0", 91, Some(2)));
        flush(all, 92, &[("a", "0", 50, Some(1))], None);
        assert_eq!(flush(all, 94, &[b], None), ["a 50-94 x1", "b 91-94 x2"]);
        assert_eq!(flush(all, 101, &[b], None), ["b 91-101 x2"]);
        assert_eq!(flush(all, 103, &[("b", "0", 91, Some(3))], None), ["b 100-103 x2"]);
        assert_eq!(flush(all, 105, &[("b", "0", 91, Some(3))], None), ["b 103-105 x3"]);
    }

    #[test]
    fn an_id_that_matches_nothing_is_reported_once() {
        let all = &mut Allocations::default();
        let said = (10..20).flat_map(|n| flush(all, 2 * n, &[("a", "GPU-gone", 5, None)], None));
        assert_eq!(Vec::from_iter(said), ["device_not_found"]);
    }
}
