//! One episode, followed to its late rank. The names of the fields are JSON keys.

use serde::Serialize;
use whyidle_queries::explain::{Change, Dip, Explanation, Gpu, Happening, STALL, Stall};

use super::clock::{Clock, utc};
use crate::render::text::with_resource;

/// NVML's samples cannot order two stops that are closer than this.
const TIE_SECONDS: f64 = 0.4;
/// A wait for a rank that is not traced, as on another host, has one of these causes.
const MAY_BE_A_RANK: [&str; 4] = ["network", "no_demand", "lock", "polling"];

#[derive(Serialize)]
pub struct Incident {
    pub start: String,
    pub end: String,
    pub start_utc: String,
    pub end_utc: String,
    pub seconds: f64,
    pub is_over: bool,
    /// Whether it lasted until a run of it ended.
    pub ends_with_run: bool,
    /// At the end of the chain.
    pub cause: String,
    pub resource: Option<String>,
    pub confidence: Option<String>,
    pub wait_chain: String,
    pub workload: Option<String>,
    pub first_host: String,
    pub first_gpu_uuid: String,
    pub late_host: Option<String>,
    pub late_gpu_uuid: Option<String>,
    /// Idle or stalled.
    pub gpu_seconds: f64,
    pub stalled_seconds: f64,
    pub cost: Option<f64>,
    pub currency: Option<String>,
    pub unpriced_hours: f64,
    pub gpus: Vec<Member>,
    pub compared_from: Option<String>,
    pub changes: Vec<Change>,
    pub nearby: Vec<Dated>,
    #[serde(skip)]
    pub start_us: i64,
    #[serde(skip)]
    pub end_us: i64,
    #[serde(skip)]
    pub before_us: Option<i64>,
    /// False if it was under way when the data that was read began.
    #[serde(skip)]
    pub has_begun_in_sight: bool,
    /// In the order in which they were late.
    #[serde(skip)]
    pub late_ranks: Vec<String>,
    /// The links of `wait_chain`.
    #[serde(skip)]
    pub links: Vec<String>,
    /// The member at its end, unless that rank is not among them.
    #[serde(skip)]
    pub root: Option<usize>,
}

#[derive(Serialize)]
pub struct Member {
    #[serde(flatten)]
    pub gpu: Gpu,
    pub run: Option<String>,
    /// `None` if it was not seen to work before.
    pub stopped_at: Option<String>,
    pub offset_seconds: f64,
    pub stalled_seconds: f64,
    #[serde(skip)]
    pub dip: Dip,
}

#[derive(Serialize)]
pub struct Dated {
    ts: String,
    #[serde(flatten)]
    pub what: Happening,
}

pub fn gpu_name(host: &str, index: Option<i32>, uuid: &str) -> String {
    format!("{} of {host}", index.map_or(uuid.into(), |index| format!("GPU {index}")))
}

impl Member {
    fn of(mut gpu: Gpu, dip: &Dip, stalls: &[Stall], start_us: i64, clock: &Clock) -> Self {
        let own = Vec::from_iter(stalls.iter().filter(|stall| stall.gpu_uuid == dip.gpu_uuid));
        let stalled_seconds = own.iter().fold(0.0, |sum, stall| sum + stall.gpu_seconds);
        // The ledger has that time as busy, so the cause that it gives is of the rest.
        let is_stalled = dip.late_gpu_uuid.is_some() || stalled_seconds > gpu.idle_seconds;
        if let Some(stall) = own.first().filter(|_| is_stalled) {
            (gpu.cause, gpu.resource) = (Some(STALL.into()), Some(late_name(stall)));
            (gpu.confidence, gpu.wait_chain) = (Some(stall.confidence.clone()), None);
        }
        Self {
            gpu,
            run: dip.run.clone(),
            stopped_at: dip.baseline_us.map(|_| clock.iso(dip.start_us)),
            offset_seconds: (dip.start_us - start_us) as f64 / 1e6,
            stalled_seconds,
            dip: dip.clone(),
        }
    }

    pub fn name(&self) -> String {
        let card = gpu_name(&self.gpu.host, self.gpu.gpu_index, &self.gpu.gpu_uuid);
        self.gpu.mig_uuid.as_ref().map_or(card.clone(), |slice| format!("{slice} on {card}"))
    }

    pub fn cause(&self) -> &str {
        self.gpu.cause.as_deref().unwrap_or("unknown")
    }

    pub fn waits(&self) -> bool {
        [STALL, "peer_wait"].contains(&self.cause())
    }

    fn link(&self) -> String {
        let why = match self.cause() {
            STALL => "reads busy, and seems to wait for a late rank".into(),
            "unallocated"
                if self.run.is_some()
                    && self
                        .gpu
                        .run_ended_us
                        .is_none_or(|us| us > self.dip.start_us + 2_000_000) =>
            {
                "its process let go of the GPU, while its run went on".into()
            }
            "unallocated" if self.run.is_some() => "its run has gone, and the GPU is free".into(),
            cause => self
                .gpu
                .wait_chain
                .clone()
                .unwrap_or(with_resource(cause, self.gpu.resource.as_deref())),
        };
        format!("{}: {why}", self.name())
    }
}

impl Incident {
    /// Whether the evidence says which GPU stopped first.
    pub fn has_order(&self) -> bool {
        let is_apart = |it: &Member| it.offset_seconds - self.gpus[0].offset_seconds >= TIE_SECONDS;
        self.before_us.is_some() && self.gpus[1..].iter().all(|it| is_apart(it) || it.waits())
    }

    pub fn of(found: Explanation, read_from_us: i64, clock: &Clock) -> Option<Self> {
        let Explanation { episode, before_us, gpus, stalls, changes, nearby, currency, .. } = found;
        let member = |dip: &Dip| {
            let gpu = gpus.iter().find(|gpu| gpu.device == dip.device)?;
            Some(Member::of(gpu.clone(), dip, &stalls, episode.start_us, clock))
        };
        let mut members = Vec::from_iter(episode.dips.iter().filter_map(member));
        // Of those that stopped as one, a rank that waits for another cannot have been the first.
        let tied = members
            .iter()
            .take_while(|it| it.offset_seconds - members[0].offset_seconds < TIE_SECONDS)
            .count();
        members[..tied].sort_by_key(|it| (it.waits(), MAY_BE_A_RANK.contains(&it.cause())));

        let stall = stalls.iter().max_by(|a, b| a.gpu_seconds.total_cmp(&b.gpu_seconds));
        let root = root(&members, stall);
        let (first, waiter) = (members.first()?, members.iter().find(|it| it.waits()));
        let last = root.map_or(first, |index| &members[index]);
        let outside = stall.filter(|_| root.is_none());
        let mut links =
            Vec::from_iter(waiter.into_iter().chain(root.map(|_| last)).map(Member::link));
        links.extend(outside.map(|stall| format!("{}: {}", late_name(stall), stall.late_state)));
        let late = waiter.and(root).map(|_| (&last.gpu.host, &last.gpu.gpu_uuid));
        let late = late.or(outside.map(|stall| (&stall.late_host, &stall.late_gpu_uuid)));

        let costs =
            members.iter().map(|it| it.gpu.idle_cost).chain(stalls.iter().map(|it| it.cost));
        let unpriced_stalls = stalls.iter().filter(|it| it.cost.is_none()).map(|it| it.gpu_seconds);
        let stalled_seconds: f64 = members.iter().map(|it| it.stalled_seconds).sum();
        // A recording outlasts its run by a moment.
        let ends_with_run = members.iter().any(|it| {
            it.gpu.run_ended_us.is_some_and(|us| us.abs_diff(episode.end_us) <= 2_000_000)
        });
        let is_open = members.iter().any(|it| it.dip.is_open && it.dip.end_us == episode.end_us);
        let mut late_ranks = Vec::new();
        for name in stalls.iter().map(late_name) {
            late_ranks
                .extend((!late_ranks.contains(&name) && late_ranks.len() < 4).then_some(name));
        }
        Some(Self {
            has_begun_in_sight: before_us.is_some() || episode.start_us > read_from_us + 1_000_000,
            late_ranks,
            start: clock.iso(episode.start_us),
            end: clock.iso(episode.end_us),
            start_utc: utc(episode.start_us),
            end_utc: utc(episode.end_us),
            seconds: episode.length_us() as f64 / 1e6,
            is_over: ends_with_run || !is_open,
            ends_with_run,
            cause: last.cause().into(),
            resource: last.gpu.resource.clone(),
            confidence: last.gpu.confidence.clone(),
            wait_chain: links.join(" <- "),
            workload: members.iter().find_map(|it| it.gpu.workload.clone()),
            first_host: first.gpu.host.clone(),
            first_gpu_uuid: first.gpu.gpu_uuid.clone(),
            late_host: late.map(|it| it.0.clone()),
            late_gpu_uuid: late.map(|it| it.1.clone()),
            gpu_seconds: stalled_seconds
                + members.iter().map(|it| it.gpu.idle_seconds).sum::<f64>(),
            stalled_seconds,
            cost: costs.flatten().reduce(|a, b| a + b),
            currency,
            unpriced_hours: members
                .iter()
                .map(|it| it.gpu.unpriced_seconds)
                .chain(unpriced_stalls)
                .sum::<f64>()
                / 3600.0,
            compared_from: before_us.map(|us| clock.iso(us)),
            changes,
            nearby: nearby
                .into_iter()
                .map(|what| Dated { ts: clock.iso(what.at_us), what })
                .collect(),
            start_us: episode.start_us,
            end_us: episode.end_us,
            before_us,
            links,
            root,
            gpus: members,
        })
    }
}

fn late_name(stall: &Stall) -> String {
    gpu_name(&stall.late_host, stall.late_gpu_index, &stall.late_gpu_uuid)
}

/// The member that waits for no other: one with a fault, else one that another is known to wait for, else the first.
fn root(members: &[Member], stall: Option<&Stall>) -> Option<usize> {
    let is_awaited = |late: &Member| {
        let suffix = format!(
            " on GPU {}",
            late.gpu.gpu_index.map_or(late.gpu.gpu_uuid.clone(), |index| index.to_string())
        );
        let names_it = |it: &Member| {
            it.cause() == "peer_wait"
                && it.gpu.host == late.gpu.host
                && it.gpu.resource.as_ref().is_some_and(|peer| peer.ends_with(&suffix))
        };
        stall.is_some_and(|stall| stall.late_gpu_uuid == late.gpu.gpu_uuid)
            || members.iter().any(names_it)
    };
    let ends = members.iter().enumerate().filter(|(_, it)| !it.waits());
    ends.min_by_key(|(_, it)| (it.cause() != "gpu_fault", !is_awaited(it))).map(|(index, _)| index)
}
