//! The figures of `whyidle explain`. The names of those that are serialized are its JSON keys.

mod dips;
mod episodes;
mod falls;
mod query;
mod rows;

use std::collections::BTreeMap;
use std::ops::Range;

pub use self::dips::Dip;
use self::dips::Step;
pub use self::episodes::Episode;
use self::falls::WORKING;
pub use self::query::Query;
use self::query::{Asker, time};
pub use self::rows::{Alarm, Change, Extent, Gpu, Happening, Share, Stall};
use crate::rules::scripts;
use crate::{Error, Session};

/// Stands in for the cause of busy time that seems to be a wait.
pub const STALL: &str = "suspected_stall";
const SECOND_US: i64 = 1_000_000;
pub const MINUTE_US: i64 = 60 * SECOND_US;
/// An episode is compared with this much time before it.
pub const BASELINE_US: i64 = 10 * MINUTE_US;
/// More than this is searched by the minute.
const MANY_GPU_SECONDS: f64 = 200_000.0;
/// The same, within the time that is read around a moment, where seconds matter more.
const MANY_GPU_SECONDS_NEARBY: f64 = 1_000_000.0;

/// What a search of the whole selection found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The likeliest to be meant first; without a time, the costliest.
    pub episodes: Vec<Episode>,
    /// GPUs that did no work in all that was read, and are in no episode.
    pub resting: Vec<Dip>,
    /// Those with a GPU that was held and under half busy, from the first moment that was read to
    /// the one that was asked for. It may have fallen earlier.
    pub low_hosts: Vec<String>,
    /// How many GPUs and slices each host has.
    pub gpu_counts: BTreeMap<String, i64>,
    pub is_by_minute: bool,
    pub queries: Vec<Query>,
    stalls: Vec<Stall>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    pub episode: Episode,
    /// The start of the time that it is compared with.
    pub before_us: Option<i64>,
    pub gpus: Vec<Gpu>,
    pub stalls: Vec<Stall>,
    pub changes: Vec<Change>,
    pub nearby: Vec<Happening>,
    pub currency: Option<String>,
    pub queries: Vec<Query>,
}

impl Session {
    /// This does not work out the ledger.
    pub fn extent(&self, at_us: Option<i64>) -> Result<Extent, Error> {
        Ok(self.connection.query_row(
            scripts!("explain": "extent")[0].sql,
            [at_us],
            Extent::from_row,
        )?)
    }

    pub fn episodes(&self, at_us: Option<i64>) -> Result<Scan, Error> {
        let Extent { start_us, end_us, gpu_seconds, .. } = self.extent(None)?;
        let is_nearby = end_us - start_us <= 90 * MINUTE_US;
        let is_by_minute =
            gpu_seconds > if is_nearby { MANY_GPU_SECONDS_NEARBY } else { MANY_GPU_SECONDS };
        let step_us = if is_by_minute { MINUTE_US } else { SECOND_US };
        let mut asker = self.asker()?;
        let values = [("start", time(start_us)), ("end", time(end_us))];
        let stalls = asker.all(&scripts!("explain": "stalls")[0], &values, Stall::from_row)?;
        let (mut found, mut low_hosts, mut gpu_counts) = (Vec::new(), Vec::new(), BTreeMap::new());
        let mut any_works = false;
        each_device(&mut asker, start_us..end_us, step_us, "", &stalls, |steps| {
            found.extend(dips::dips(steps, step_us));
            any_works |= steps.iter().any(|step| step.share() >= WORKING);
            let past = &steps[..steps.partition_point(|step| Some(step.start_us) <= at_us)];
            let share = past.iter().map(Step::share).sum::<f64>() / past.len() as f64;
            let is_held =
                past.last().is_some_and(|step| step.is_observed() && step.cause != "unallocated");
            if is_held && share < 0.5 && past[0].start_us <= start_us {
                low_hosts.push(past[0].host.clone());
            }
            *gpu_counts.entry(steps[0].host.clone()).or_default() += 1;
        })?;
        let episodes = episodes::ranked(&found, at_us, !any_works);
        let is_apart =
            |dip: &Dip| episodes.iter().flat_map(|it| &it.dips).all(|it| it.device != dip.device);
        let resting = found.into_iter().filter(|dip| dip.is_restful() && is_apart(dip)).collect();
        Ok(Scan {
            episodes,
            resting,
            low_hosts,
            gpu_counts,
            is_by_minute,
            queries: asker.asked,
            stalls,
        })
    }

    /// One of the scan's episodes.
    pub fn explain(&self, scan: &Scan, episode: &Episode) -> Result<Explanation, Error> {
        let mut asker = self.asker()?;
        let list = |name: fn(&Dip) -> &str| Vec::from_iter(episode.dips.iter().map(name)).join(",");
        let (gpus, devices) = (list(|dip| &dip.gpu_uuid), list(|dip| &dip.device));
        let episode = match scan.is_by_minute {
            true => sharpened(&mut asker, episode, &gpus, &scan.stalls)?,
            false => episode.clone(),
        };
        let whole = |us: i64| (us + SECOND_US / 2).div_euclid(SECOND_US) * SECOND_US;
        let (start_us, end_us) = (whole(episode.start_us), whole(episode.end_us));
        let earliest = episode.dips.iter().filter_map(|dip| dip.baseline_us).min();
        let before_us =
            earliest.map(|us| us.max(start_us - BASELINE_US)).filter(|us| *us < start_us);
        let values = [
            ("before", time(before_us.unwrap_or(start_us))),
            ("start", time(start_us)),
            ("end", time(end_us)),
            ("gpus", gpus),
            ("devices", devices),
        ];
        let is_own = |stall: &&Stall| {
            let holds = |dip: &Dip| {
                dip.gpu_uuid == stall.gpu_uuid
                    && stall.start_us < dip.end_us
                    && stall.end_us > dip.start_us
            };
            episode.dips.iter().any(holds)
        };
        let [gpus, changes, nearby] = scripts!("explain": "gpus", "changes", "nearby");
        Ok(Explanation {
            gpus: asker.all(&gpus, &values, Gpu::from_row)?,
            changes: asker.all(&changes, &values, Change::from_row)?,
            nearby: asker.all(&nearby, &values, Happening::from_row)?,
            stalls: scan.stalls.iter().filter(is_own).cloned().collect(),
            currency: self.currency(),
            queries: asker.asked,
            before_us,
            episode,
        })
    }

    /// What the GPUs that were not resting did in that time, the largest share first.
    pub fn shares(&self, scan: &Scan, us: Range<i64>) -> Result<(Vec<Share>, Vec<Query>), Error> {
        let mut asker = self.asker()?;
        let devices = Vec::from_iter(scan.resting.iter().map(|dip| &*dip.device)).join(",");
        let values = [("start", time(us.start)), ("end", time(us.end)), ("devices", devices)];
        Ok((asker.all(&scripts!("explain": "moment")[0], &values, Share::from_row)?, asker.asked))
    }

    /// The gravest few that bear on that time.
    pub fn alarms(&self, us: Range<i64>) -> Result<(Vec<Alarm>, Vec<Query>), Error> {
        let mut asker = self.asker()?;
        let values = [("start", time(us.start)), ("end", time(us.end))];
        Ok((asker.all(&scripts!("explain": "alarms")[0], &values, Alarm::from_row)?, asker.asked))
    }

    fn asker(&self) -> Result<Asker<'_>, Error> {
        Ok(Asker { connection: self.attributed()?, asked: Vec::new() })
    }
}

/// Gives `take` the steps of each device in turn, less their stalls. No `gpus` are all.
fn each_device(
    asker: &mut Asker,
    us: Range<i64>,
    step_us: i64,
    gpus: &str,
    stalls: &[Stall],
    mut take: impl FnMut(&[Step]),
) -> Result<(), Error> {
    let values = [
        ("view", if step_us == SECOND_US { "timeline" } else { "ledger" }.into()),
        ("start", time(us.start - us.start.rem_euclid(step_us))),
        ("end", time(us.end)),
        ("gpus", gpus.into()),
    ];
    let mut finish = |steps: &mut Vec<Step>| {
        let Some(first) = steps.first() else { return };
        let own = Vec::from_iter(stalls.iter().filter(|stall| stall.gpu_uuid == first.device));
        dips::discount(steps, step_us, &own);
        take(steps);
        steps.clear();
    };
    let mut steps: Vec<Step> = Vec::new();
    asker.each(&scripts!("explain": "steps")[0], &values, |row| {
        let step = Step::from_row(row)?;
        if steps.last().is_some_and(|last| last.device != step.device) {
            finish(&mut steps);
        }
        steps.push(step);
        Ok(())
    })?;
    finish(&mut steps);
    Ok(())
}

/// An episode that was found by the minute, with its edges to the second.
fn sharpened(
    asker: &mut Asker,
    episode: &Episode,
    gpus: &str,
    stalls: &[Stall],
) -> Result<Episode, Error> {
    let mut dips = episode.dips.clone();
    for (is_start, around_us) in [(true, episode.start_us), (false, episode.end_us)] {
        let us = around_us - 7 * MINUTE_US..around_us + 7 * MINUTE_US;
        each_device(asker, us, SECOND_US, gpus, stalls, |steps| {
            let Some(dip) = dips.iter_mut().find(|dip| dip.device == steps[0].device) else {
                return;
            };
            let (high, low) = dip.levels;
            let (edge_us, first, last) = match is_start {
                true if dip.baseline_us.is_some() => (&mut dip.start_us, high, low),
                false if !dip.is_open => (&mut dip.end_us, low, high),
                _ => return,
            };
            let near = Vec::from_iter(
                steps.iter().filter(|step| step.start_us.abs_diff(*edge_us) <= 90_000_000),
            );
            let shares = Vec::from_iter(near.iter().map(|step| step.share()));
            let edge = falls::edge(&shares, first, last);
            if let Some(step) = near.get(edge as usize) {
                *edge_us = step.start_us + (edge.fract() * 1e6) as i64;
            }
        })?;
    }
    Ok(Episode::of(dips))
}
