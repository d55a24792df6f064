//! One refresh: whether it is live, what it adds up to, and why each GPU is idle.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use whyidle_queries::top::{Gpu, LastMoments, Reason};

use crate::advise::words::name;
use crate::render::report::SIMULATED;
use crate::render::text::{amount, count, duration, percent, with_resource};

/// Evidence is flushed every two seconds, and another host's clock may be a little off.
const LIVE_SECONDS: f64 = 10.0;
/// A refresh that takes longer leaves a screen that is no longer live.
const FRESH_SECONDS: f64 = 30.0;
/// Agents upload five minutes apart, so a fleet's evidence never ends at one time.
const TOGETHER_US: i64 = 600_000_000;
/// A smaller share of idle time is not what anyone is looking for.
const NOTABLE_SHARE: f64 = 0.05;

pub struct Reading {
    pub source: String,
    pub read_at: Timestamp,
    pub moments: LastMoments,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Sort {
    /// By host and index
    #[default]
    Gpu,
    /// The most idle money, or without prices the most idle time, first
    Idle,
    Util,
    Memory,
    Owner,
    Why,
}

/// Of the GPUs that are [counted](Reading::counted).
#[derive(Serialize)]
pub struct Totals {
    pub gpus: usize,
    pub busy_share: Option<f64>,
    pub cost_per_hour: Option<f64>,
    pub idle_cost_per_hour: Option<f64>,
    pub unpriced_gpus: usize,
}

/// The cause that stands for a GPU.
pub struct Why<'a> {
    /// The cause's largest row.
    pub reason: &'a Reason,
    /// Of the whole cause.
    pub share: f64,
}

impl Reading {
    pub fn is_live(&self, gpu: &Gpu, now: Timestamp) -> bool {
        gpu.figures.is_open
            && age(gpu, self.read_at).abs() <= LIVE_SECONDS
            && age(gpu, now) <= FRESH_SECONDS
    }

    /// The GPUs that the totals are of: those that were last seen about as lately as any. One whose
    /// recording is finished gives way to those that go on.
    pub fn counted(&self) -> Vec<&Gpu> {
        let seen_us = |gpu: &Gpu| gpu.figures.last_us.min(self.read_at.as_microsecond());
        let newest_us = self.moments.gpus.iter().map(seen_us).max().unwrap_or_default();
        let gpus = self.moments.gpus.iter().filter(|gpu| newest_us - seen_us(gpu) <= TOGETHER_US);
        let (open, finished): (Vec<_>, _) = gpus.partition(|gpu| gpu.figures.is_open);
        if open.is_empty() { finished } else { open }
    }

    /// Whether all the GPUs that are counted are live.
    pub fn is_all_live(&self, now: Timestamp) -> bool {
        let counted = self.counted();
        !counted.is_empty() && counted.iter().all(|gpu| self.is_live(gpu, now))
    }

    pub fn totals(&self) -> Totals {
        let gpus = self.counted();
        let known = |figure: fn(&Gpu) -> Option<f64>| gpus.iter().filter_map(move |it| figure(it));
        let sum = |figure| known(figure).reduce(|a, b| a + b);
        let observed = known(|gpu| gpu.figures.busy_share).count();
        Totals {
            gpus: gpus.len(),
            busy_share: sum(|gpu| gpu.figures.busy_share).map(|sum| sum / observed as f64),
            cost_per_hour: sum(|gpu| gpu.figures.cost_per_hour),
            idle_cost_per_hour: sum(|gpu| gpu.figures.idle_cost_per_hour),
            unpriced_gpus: gpus.len() - known(|gpu| gpu.figures.cost_per_hour).count(),
        }
    }

    pub fn is_simulated(&self) -> bool {
        let mut models = self.moments.gpus.iter().flat_map(|gpu| &gpu.figures.gpu_model);
        models.any(|model| model.to_lowercase().contains("simulated"))
    }

    /// How old it is, then the verdict.
    pub fn heading(&self, now: Timestamp, zone: &TimeZone) -> Vec<String> {
        let mut lines = vec![self.freshness(now, zone), self.verdict(now)];
        let gone = self.moments.gpus.len() - self.counted().len();
        if gone > 0 {
            lines.push(format!("Stopped or long silent, and not in these totals: {}.", gpus(gone)));
        }
        lines.extend(self.is_simulated().then(|| SIMULATED.into()));
        lines
    }

    fn freshness(&self, now: Timestamp, zone: &TimeZone) -> String {
        let (mut counted, source) = (self.counted(), &self.source);
        counted.sort_by_key(|gpu| gpu.figures.last_us);
        let late: Vec<_> = counted.iter().filter(|gpu| !self.is_live(gpu, now)).collect();
        let Some(newest) = counted.last() else {
            return format!("NOT LIVE: there are no GPUs yet in {source}");
        };
        let (end, lately) = (end(newest).to_zoned_datetime(zone.clone()), ago(newest, now));
        match late.first() {
            None => format!("LIVE as of {}, {lately}: {source}", end.strftime("%T %Z")),
            Some(oldest) if late.len() < counted.len() => format!(
                "PARTLY LIVE: {} of {} last seen up to {}: {source}",
                late.len(),
                gpus(counted.len()),
                ago(oldest, now)
            ),
            Some(_) => {
                format!("NOT LIVE: last seen {lately}, at {}: {source}", end.strftime("%F %T %Z"))
            }
        }
    }

    fn verdict(&self, now: Timestamp) -> String {
        let totals = self.totals();
        let is_live = self.counted().iter().any(|gpu| self.is_live(gpu, now));
        let busy = totals.busy_share.map(|share| format!("{} busy", percent(share)));
        let state = format!("{}, {}", gpus(totals.gpus), busy.unwrap_or("not observed".into()));
        let Some((cost, idle)) = totals.cost_per_hour.zip(totals.idle_cost_per_hour) else {
            return format!("{state}. Cost unknown: no price (see --prices).");
        };
        let currency = self.moments.currency.iter().map(|code| format!(" {code}"));
        let unpriced = (totals.unpriced_gpus > 0)
            .then(|| format!("; {} unpriced", gpus(totals.unpriced_gpus)));
        format!(
            "{state}. {} {}{} an hour, of which idle {}{}.",
            if is_live { "Burning" } else { "It then cost" },
            amount(cost),
            currency.collect::<String>(),
            amount(idle),
            unpriced.unwrap_or_default()
        )
    }

    pub fn sort(&mut self, sort: Sort, is_reversed: bool) {
        let figure = |gpu: &Gpu| match sort {
            Sort::Idle => idle_rank(gpu),
            Sort::Util => (gpu.figures.busy_share, 0.0),
            Sort::Memory => (gpu.figures.memory_used_bytes.map(|bytes| bytes as f64), 0.0),
            _ => (None, 0.0),
        };
        let words = |gpu: &Gpu| {
            let word = match sort {
                Sort::Owner => owner(gpu),
                Sort::Why => why(gpu).map(|why| why.reason.cause.clone()),
                _ => None,
            };
            let place = (gpu.figures.cluster.clone(), gpu.figures.host.clone());
            (word.is_none(), word, place, gpu.figures.gpu_index, gpu.figures.gpu_uuid.clone())
        };
        let gpus = &mut self.moments.gpus;
        gpus.sort_by_cached_key(words);
        gpus.sort_by(|a, b| figure(b).partial_cmp(&figure(a)).unwrap_or(std::cmp::Ordering::Equal));
        if is_reversed {
            gpus.reverse();
        }
    }
}

fn gpus(number: usize) -> String {
    count(number, "GPU")
}

pub fn end(gpu: &Gpu) -> Timestamp {
    whyidle_pipeline::Timestamp(gpu.figures.last_us).to_jiff()
}

/// In seconds.
pub fn age(gpu: &Gpu, now: Timestamp) -> f64 {
    now.duration_since(end(gpu)).as_secs_f64()
}

pub fn ago(gpu: &Gpu, now: Timestamp) -> String {
    let seconds = age(gpu, now);
    let time = match seconds.abs() {
        short @ ..120.0 => format!("{short:.0} s"),
        long @ 172_800.0.. => format!("{:.0} days", long / 86_400.0),
        other => duration(other),
    };
    format!("{time} {}", if seconds < -LIVE_SECONDS { "ahead of this clock" } else { "ago" })
}

/// Money first, then time.
pub fn idle_rank(gpu: &Gpu) -> (Option<f64>, f64) {
    let idle = gpu.causes.iter().filter(|reason| reason.state == "idle");
    (gpu.figures.idle_cost_per_hour, idle.map(|reason| reason.share).sum())
}

/// The present owner, and how many others there are.
pub fn owner(gpu: &Gpu) -> Option<String> {
    let present = Vec::from_iter(gpu.owners.iter().filter(|owner| !owner.has_gone));
    let (first, others) = present.split_first()?;
    let workload = first.workload.as_deref().or(first.run.as_deref())?;
    let more = if others.is_empty() { String::new() } else { format!(" +{}", others.len()) };
    Some(name(first.namespace.as_deref(), workload) + &more)
}

/// A fault, however small; else the largest notable cause that is not `busy`; else the largest.
pub fn why(gpu: &Gpu) -> Option<Why<'_>> {
    let causes = || {
        let causes = gpu.causes.chunk_by(|a, b| a.cause == b.cause && a.is_pending == b.is_pending);
        causes.map(|rows| Why { reason: &rows[0], share: rows.iter().map(|row| row.share).sum() })
    };
    let is_notable = |why: &Why| why.reason.cause != "busy" && why.share >= NOTABLE_SHARE;
    (causes().find(|why| why.reason.cause == "gpu_fault"))
        .or_else(|| causes().find(|why| is_notable(why) && !why.reason.is_pending))
        .or_else(|| causes().find(is_notable))
        .or_else(|| causes().max_by(|a, b| a.share.total_cmp(&b.share)))
}

pub fn title(reason: &Reason) -> String {
    with_resource(&reason.cause, reason.resource.as_deref())
}
