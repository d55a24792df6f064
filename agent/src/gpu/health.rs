//! Notices that NVML or one GPU is failing, says so once, and decides when a new process may help.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::card::Card;
use super::{GpuOverview, GpuSource, NvmlState};

pub const RELEASED: &str = "NVML was released on request";
pub const HUNG: &str = "NVML does not answer";
/// The ring makes up for a shorter stall.
const HUNG_AFTER: Duration = Duration::from_secs(5);
/// Without persistence mode, opening the GPUs is slow.
const START_HUNG_AFTER: Duration = Duration::from_secs(10);
/// A longer step of the clock means that the agent itself was stopped.
const LONGEST_STEP: Duration = Duration::from_millis(500);
/// Before a new process is tried, for errors and for a hang. Each try doubles both, up to a limit.
const REOPEN_AFTER: Duration = Duration::from_secs(3);
const REOPEN_HUNG_AFTER: Duration = Duration::from_secs(20);
const MAX_DOUBLINGS: u32 = 5;
/// A problem that comes back sooner is not reported again.
const FORGET_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Health {
    /// Of the present process.
    pub is_listed: bool,
    pub unreadable: BTreeMap<i32, String>,
    starting: Duration,
    ailing: Duration,
    /// Why NVML does not work at all: for the ledger, and for people.
    pub outage: Option<(&'static str, String)>,
    pub last_outage: Option<&'static str>,
    reopenings: u32,
    well: Duration,
    reported: BTreeSet<String>,
    examined: Option<Instant>,
}

impl Health {
    pub fn begin(&mut self) {
        (self.is_listed, self.starting, self.ailing) = (false, Duration::ZERO, Duration::ZERO);
        self.unreadable.clear();
    }

    pub fn list(&mut self) {
        (self.is_listed, self.outage) = (true, None);
    }

    pub fn resume(&mut self) {
        (self.outage, self.reopenings) = (None, 0);
        self.begin();
    }
}

impl GpuSource {
    pub(super) fn fail(&mut self, reason: &'static str, problem: String) {
        self.health.last_outage = Some(reason);
        self.health.outage = Some((reason, problem.clone()));
        self.cards.values_mut().for_each(|card| card.is_sampled = false);
        self.report(None, problem);
    }

    fn report(&mut self, gpu_uuid: Option<String>, problem: String) {
        self.health.well = Duration::ZERO;
        if self.health.reported.insert(problem.clone()) {
            (self.warn)(&problem);
            self.note("nvml_problem", gpu_uuid, problem);
        }
    }

    pub(super) fn examine(&mut self) {
        let now = Instant::now();
        let step = self.health.examined.replace(now).map_or(Duration::ZERO, |then| now - then);
        let step = step.min(LONGEST_STEP);
        if self.is_released {
            return;
        }
        self.cards.values_mut().for_each(|card| card.silence += step);
        self.health.starting += step;
        self.health.well += step;
        let problems = self.problems();
        if problems.is_empty() && self.health.well > FORGET_AFTER {
            self.health.reopenings = 0;
            self.health.reported.clear();
        }
        problems.into_iter().for_each(|(gpu_uuid, problem)| self.report(gpu_uuid, problem));
        if self.is_start_hung() {
            self.health.last_outage = Some(HUNG);
        }
        self.reopen_if_due(step);
    }

    fn reopen_if_due(&mut self, step: Duration) {
        let patience = if self.is_hung() {
            // A hang that outlived SIGKILL would only trap the next process too.
            (!self.keeper.has_stuck()).then_some(REOPEN_HUNG_AFTER)
        } else {
            // One failing GPU is retried in its own thread, which leaves the others alone.
            self.is_driver_failing().then_some(REOPEN_AFTER)
        };
        let patience = patience.filter(|_| self.keeper.is_running() && !self.keeper.is_closing());
        self.health.ailing = patience.map_or(Duration::ZERO, |_| self.health.ailing + step);
        let factor = 1 << self.health.reopenings.min(MAX_DOUBLINGS);
        if patience.is_some_and(|patience| self.health.ailing > patience * factor) {
            self.health.reopenings += 1;
            self.keeper.close();
        }
    }

    /// At the end, whatever has not given its last samples is stuck.
    pub(super) fn examine_last(&mut self, was_running: bool) {
        if was_running && self.health.outage.is_none() {
            self.health.starting = START_HUNG_AFTER * 2;
        }
        for card in self.cards.values_mut() {
            if card.is_sampled || self.health.outage.is_some() {
                card.silence = card.silence.max(HUNG_AFTER * 2);
            }
        }
        if !self.is_released {
            let problems = self.problems();
            problems.into_iter().for_each(|(gpu_uuid, problem)| self.report(gpu_uuid, problem));
        }
    }

    fn is_start_hung(&self) -> bool {
        let is_trying = self.keeper.is_running() || self.health.outage.is_none();
        is_trying && !self.health.is_listed && self.health.starting > START_HUNG_AFTER
    }

    fn is_hung(&self) -> bool {
        self.is_start_hung()
            || self.health.unreadable.values().any(|why| why == HUNG)
            || self.cards.values().any(|card| self.hangs(card))
    }

    fn hangs(&self, card: &Card) -> bool {
        card.is_sampled && card.silence > HUNG_AFTER && self.health.starting > HUNG_AFTER
    }

    fn is_driver_failing(&self) -> bool {
        let mut sampled = self.cards.values().filter(|card| card.is_sampled).peekable();
        sampled.peek().is_some() && sampled.all(|card| card.trouble.is_some())
    }

    /// Why nothing is heard of a card, if so.
    fn absence(&self, card: &Card) -> Option<&str> {
        if self.is_released {
            return (!self.keeper.is_running()).then_some(RELEASED);
        }
        let unreadable = card.gpu.gpu_index.and_then(|index| self.health.unreadable.get(&index));
        (card.silence > HUNG_AFTER).then(|| match (&self.health.outage, unreadable) {
            _ if card.is_sampled => HUNG,
            (_, Some(why)) => why,
            (Some((reason, _)), _) if !self.is_start_hung() => reason,
            _ if self.health.is_listed => "NVML no longer lists the GPU",
            _ => HUNG,
        })
    }

    pub(super) fn give_up_absent(&mut self, until_ns: u64) {
        let absences: Vec<_> =
            self.cards.values().map(|card| self.absence(card).map(String::from)).collect();
        for (card, why) in self.cards.values_mut().zip(absences) {
            why.inspect(|why| card.give_up(until_ns, why));
        }
    }

    /// All that is wrong now, each with the card that it concerns.
    fn problems(&self) -> Vec<(Option<String>, String)> {
        if self.is_start_hung() {
            let advice = "check `nvidia-smi` and `dmesg`";
            return vec![(
                None,
                format!("{HUNG} as it opens the GPUs, so their time is unobserved; {advice}"),
            )];
        }
        if let Some((_, problem)) = &self.health.outage {
            return vec![(None, problem.clone())];
        }
        let unreadable = self.health.unreadable.iter().filter(|_| self.health.is_listed);
        let unreadable =
            unreadable.map(|(index, why)| (None, format!("GPU {index} cannot be read: {why}")));
        let failing = self.cards.values().filter_map(|card| {
            let why = match &card.trouble {
                _ if self.hangs(card) => HUNG,
                Some(trouble) if card.is_sampled => &trouble.why,
                _ if card.is_sampled || !self.health.is_listed || self.keeper.is_closing() => {
                    return None;
                }
                _ => self.absence(card)?,
            };
            let problem = format!("{why}, so the time of {} is unobserved for now", card.name());
            Some((Some(card.gpu.gpu_uuid.clone()), problem))
        });
        failing.chain(unreadable).collect()
    }

    /// Whether the NVML process runs as it should, and no exporter's scrapes have to be timed.
    pub fn can_wait(&self) -> bool {
        let Self { keeper, health, .. } = self;
        let is_running = keeper.is_running() && !keeper.is_closing();
        is_running && health.is_listed && health.ailing.is_zero() && self.exporter.is_none()
    }

    pub fn overview(&self) -> GpuOverview {
        let is_held = self.keeper.is_running() || self.keeper.has_stuck();
        let state = match () {
            () if self.is_released && is_held => NvmlState::Releasing,
            () if self.is_released => NvmlState::Released,
            () if self.is_hung() => NvmlState::Hung,
            () if self.health.outage.is_some() || self.is_driver_failing() => {
                NvmlState::Unavailable
            }
            () if self.health.is_listed => NvmlState::Sampling,
            () => NvmlState::Starting,
        };
        let problem = match state {
            NvmlState::Releasing if !self.keeper.is_running() => {
                Some("the NVML process has been killed, but has not left the driver yet".into())
            }
            NvmlState::Releasing | NvmlState::Released => None,
            _ => self.problems().into_iter().next().map(|(_, problem)| problem),
        };
        let is_fresh = |card: &Card| !self.is_released && card.silence <= HUNG_AFTER;
        GpuOverview {
            state,
            problem,
            restarts: self.keeper.starts.saturating_sub(1),
            discarded_samples: self.discarded,
            gpus: self.cards.values().map(|card| card.figures(is_fresh(card))).collect(),
        }
    }
}
