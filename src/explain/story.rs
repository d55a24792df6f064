//! All that `explain` says. The names of the fields are JSON keys.

use anyhow::Result;
use serde::Serialize;
use whyidle_queries::explain::{BASELINE_US, Episode, MINUTE_US, Query, STALL, Share};

use super::clock::{Clock, utc};
use super::doubts;
use super::incident::Incident;
use super::search::{Look, Search, coverage};
use crate::pull::manifest::Manifest;

const OTHERS_SHOWN: usize = 4;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Episode,
    /// None was under way. `episode` is then the nearest, if there is one.
    Well,
    /// Likewise, but there are `alarms`.
    Doubtful,
    NoData,
}

#[derive(Serialize)]
pub struct Story {
    pub status: Status,
    at: Option<String>,
    at_utc: Option<String>,
    /// What the GPUs did then, if no episode was under way.
    pub shares: Vec<Share>,
    /// Signs of trouble that are no episode.
    pub alarms: Vec<String>,
    pub episode: Option<Incident>,
    pub others: Vec<Other>,
    pub resting_gpus: usize,
    pub not_known: Vec<String>,
    pub simulated: bool,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sql: Vec<Asked>,
    #[serde(skip)]
    pub at_us: Option<i64>,
    #[serde(skip)]
    pub coverage: String,
}

#[derive(Serialize)]
pub struct Asked {
    #[serde(flatten)]
    pub query: Query,
    /// With these, `whyidle sql` reads what the query read.
    pub flags: String,
}

/// An episode that was not chosen.
#[derive(Serialize)]
pub struct Other {
    start: String,
    pub seconds: f64,
    pub host: String,
    pub gpus: usize,
    pub workload: Option<String>,
    pub cause: String,
    pub resource: Option<String>,
    #[serde(skip)]
    pub start_us: i64,
}

impl Story {
    pub fn of(search: &Search, clock: &Clock) -> Result<Self> {
        let (at_us, first, best) = (search.at_us, &search.first, search.best());
        let found = best
            .scan
            .episodes
            .first()
            .map(|it| best.session.explain(&best.scan, it))
            .transpose()?;
        let chosen = found.as_ref().map(|found| &found.episode);
        let around = match (at_us, chosen) {
            (Some(at_us), _) => at_us..at_us + MINUTE_US,
            (None, Some(episode)) => episode.start_us..episode.end_us,
            (None, None) => first.extent.start_us..first.extent.end_us,
        };
        let (mut alarms, alarm_queries) = first.session.alarms(around.clone())?;
        // Hosts that fell silent long before an episode have nothing to do with it.
        alarms.retain(|it| {
            at_us.is_some() || it.kind == "spin" || it.start_us > around.start - BASELINE_US
        });
        let status = match (at_us, chosen) {
            (None, Some(_)) => Status::Episode,
            (Some(at_us), Some(episode)) if is_meant(episode, at_us) => Status::Episode,
            (Some(_), _) if first.extent.earlier_us != first.extent.later_us => Status::NoData,
            _ if alarms.is_empty() => Status::Well,
            _ => Status::Doubtful,
        };
        let mut sql = asked(best, &best.scan.queries);
        sql.extend(asked(first, &alarm_queries));
        sql.extend(found.iter().flat_map(|found| asked(best, &found.queries)));
        let mut shares = Vec::new();
        if [Status::Well, Status::Doubtful].contains(&status)
            && let Some(at_us) = at_us
        {
            // Short of the nearest episode.
            let reach_us =
                chosen.map_or(MINUTE_US, |it| it.distance_us(at_us).clamp(1_000_000, MINUTE_US));
            let queries;
            (shares, queries) =
                first.session.shares(&first.scan, at_us - reach_us..at_us + reach_us)?;
            sql.extend(asked(first, &queries));
        }

        let others = first.scan.episodes.iter().filter(|it| is_worth_listing(it, chosen, at_us));
        let others = others.take(OTHERS_SHOWN).map(|it| Other::of(it, clock)).collect();
        let is_chosen =
            |device| chosen.is_some_and(|it| it.dips.iter().any(|dip| dip.device == device));
        let resting_gpus =
            first.scan.resting.iter().filter(|dip| !is_chosen(dip.device.clone())).count();

        let routine = chosen.and_then(|it| rhythm(it, &best.scan.episodes));
        let episode = found.and_then(|found| Incident::of(found, best.extent.start_us, clock));
        let mut not_known = episode.as_ref().map(doubts::of).unwrap_or_default();
        not_known.extend(routine);
        if episode.as_ref().is_some_and(|it| !it.has_begun_in_sight || !it.is_over)
            && Manifest::of(&best.selection.data)?.is_some()
        {
            not_known.push("What lies outside the time that this folder was pulled for. A larger --around takes more.".into());
        }
        if first.scan.is_by_minute {
            not_known.push(
                "So much data is searched by the minute, and a shorter episode can be missed. --host, --since and --until narrow it."
                    .into(),
            );
        }
        Ok(Self {
            status,
            at: at_us.map(|us| clock.local(us)),
            at_utc: at_us.map(utc),
            shares,
            alarms: alarms.iter().map(|alarm| doubts::of_alarm(alarm, clock)).collect(),
            episode,
            others,
            resting_gpus,
            not_known,
            simulated: best.extent.is_simulated,
            warnings: [best.session.skipped(), best.session.warnings()].concat(),
            sql,
            at_us,
            coverage: coverage(&first.extent, at_us.is_none(), clock),
        })
    }
}

/// Not the chosen one as a narrower look saw it, nor a blip beside it.
fn is_worth_listing(other: &Episode, chosen: Option<&Episode>, at_us: Option<i64>) -> bool {
    let Some(chosen) = chosen else { return true };
    let overlaps = chosen.start_us < other.end_us && other.start_us < chosen.end_us;
    let is_blip =
        other.length_us() * 10 < chosen.length_us() && !at_us.is_some_and(|us| is_meant(other, us));
    !(chosen.shares_a_gpu(other) && (overlaps || is_blip))
}

/// Checkpoints, evaluations and bursts of requests all look like episodes.
fn rhythm(chosen: &Episode, all: &[Episode]) -> Option<String> {
    let is_alike = |it: &&Episode| {
        it.shares_a_gpu(chosen)
            && it.dips[0].cause == chosen.dips[0].cause
            && it.length_us() * 2 >= chosen.length_us()
    };
    let count = all.iter().filter(is_alike).count();
    (count > 3).then(|| {
        format!(
            "Whether it is unusual: its GPUs had at least {count} such episodes in what was read, which may be their normal rhythm."
        )
    })
}

fn asked(look: &Look, queries: &[Query]) -> Vec<Asked> {
    queries
        .iter()
        .map(|query| Asked { query: query.clone(), flags: look.selection.flags() })
        .collect()
}

/// A time on the minute, such as 03:12, stands for all of that minute.
fn is_meant(episode: &Episode, at_us: i64) -> bool {
    let begins_within =
        at_us % MINUTE_US == 0 && (at_us..at_us + MINUTE_US).contains(&episode.start_us);
    begins_within || episode.distance_us(at_us) <= 1_000_000
}

impl Other {
    fn of(episode: &Episode, clock: &Clock) -> Self {
        let own =
            episode.dips.iter().find(|dip| ![STALL, "peer_wait"].contains(&dip.cause.as_str()));
        let dip = own.unwrap_or(&episode.dips[0]);
        Self {
            start: clock.iso(episode.start_us),
            seconds: episode.length_us() as f64 / 1e6,
            host: dip.host.clone(),
            gpus: episode.dips.len(),
            workload: dip.job.clone(),
            cause: dip.cause.clone(),
            resource: dip.resource.clone(),
            start_us: episode.start_us,
        }
    }
}
