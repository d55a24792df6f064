//! What the loop last saw, and the verdict on it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::owners::SourceHealth;
use crate::servers::TargetHealth;
use crate::{NvmlState, Status};

const STUCK_AFTER: Duration = Duration::from_secs(10);
/// A loss counts against health for this long.
const RECENT: Duration = Duration::from_secs(30);

pub const CHECKS: [&str; 7] = ["loop", "spool", "upload", "nvml", "tracing", "overflow", "owners"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Degraded,
    Starting,
    Failing,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    pub check: &'static str,
    pub status: Verdict,
    pub detail: String,
}

#[derive(Serialize)]
pub struct Health {
    pub status: Verdict,
    pub reasons: Vec<Reason>,
    pub source: Option<&'static str>,
    pub nvml: Option<&'static str>,
    pub gpus: usize,
    /// They have no say in `status`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<TargetHealth>,
}

pub struct Snapshot {
    pub status: Status,
    pub sources: SourceHealth,
    pub taken: Instant,
    last_drop: Option<Instant>,
    last_overflow: Option<Instant>,
}

/// Shared between the loop and the endpoints. Neither holds it for longer than a pointer's copy.
#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<Option<Arc<Snapshot>>>>);

impl Board {
    pub fn post(&self, status: Status, sources: SourceHealth) {
        let (taken, before) = (Instant::now(), self.read());
        let losses =
            |of: &Status| [of.storage.dropped_flushes, of.lost_events + of.untraced_threads];
        let (old, times) = before.map_or(([0; 2], [None; 2]), |before| {
            (losses(&before.status), [before.last_drop, before.last_overflow])
        });
        let [last_drop, last_overflow] =
            [0, 1].map(|kind| (losses(&status)[kind] > old[kind]).then_some(taken).or(times[kind]));
        let snapshot = Arc::new(Snapshot { status, sources, taken, last_drop, last_overflow });
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(snapshot);
    }

    /// `None` until the recording has started.
    pub fn read(&self) -> Option<Arc<Snapshot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Snapshot {
    pub fn is_stale(&self) -> bool {
        self.taken.elapsed() > STUCK_AFTER
    }

    fn reasons(&self) -> Vec<Reason> {
        let Status { storage, gpus, degraded, .. } = &self.status;
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < RECENT);
        let seconds = self.taken.elapsed().as_secs();
        let stuck = self.is_stale().then(|| format!("nothing has been sampled for {seconds} s"));
        let dropping = is_recent(self.last_drop).then(|| {
            let why = storage.spool_problem.as_deref().unwrap_or("the spool is full or too slow");
            format!("evidence is being dropped: {why}")
        });
        let spool = storage.spool_problem.clone().filter(|_| dropping.is_none());
        let overflow = is_recent(self.last_overflow)
            .then(|| "the kernel's tables overflowed, so some causes are unknown".into());
        let nvml = match gpus.state {
            NvmlState::Releasing | NvmlState::Released => {
                Some("released on request; `whyidle-agent resume` ends that".into())
            }
            _ if gpus.problem.is_some() => gpus.problem.clone(),
            NvmlState::Sampling => None,
            state => Some(format!("NVML is {}", name_of(state))),
        };
        let found = [
            ("loop", Verdict::Failing, stuck),
            ("spool", Verdict::Failing, dropping),
            ("spool", Verdict::Degraded, spool),
            ("upload", Verdict::Degraded, storage.upload_problem.clone()),
            ("nvml", Verdict::Degraded, nvml),
            ("tracing", Verdict::Degraded, degraded.clone()),
            ("overflow", Verdict::Degraded, overflow),
        ];
        let reason = |(check, status, detail): (_, _, Option<String>)| {
            Some(Reason { check, status, detail: detail? })
        };
        let owners = self.sources.problems.iter().cloned();
        let owners = owners.map(|problem| ("owners", Verdict::Degraded, Some(problem)));
        found.into_iter().chain(owners).filter_map(reason).collect()
    }
}

impl Health {
    pub fn of(snapshot: Option<&Snapshot>) -> Self {
        let reasons = snapshot.map(Snapshot::reasons);
        let worst =
            |all: &Vec<Reason>| all.iter().map(|one| one.status).max().unwrap_or(Verdict::Ok);
        let status = snapshot.map(|snapshot| &snapshot.status);
        Self {
            status: reasons.as_ref().map_or(Verdict::Starting, worst),
            reasons: reasons.unwrap_or_default(),
            source: status.map(|status| status.source),
            nvml: status.map(|status| name_of(status.gpus.state)),
            gpus: status.map_or(0, |status| status.gpus.gpus.len()),
            servers: snapshot.map(|snapshot| snapshot.sources.targets.clone()).unwrap_or_default(),
        }
    }

    pub fn passes(&self) -> bool {
        self.status <= Verdict::Degraded
    }

    /// For `systemctl status`.
    pub fn line(&self) -> String {
        let summary = format!("GPUs: {}, source: {}", self.gpus, self.source.unwrap_or("none"));
        let reasons = self.reasons.iter().map(|reason| format!("; {}", reason.detail));
        reasons.fold(summary, |line, reason| line + &reason)
    }
}

pub const NVML_STATES: [&str; 6] =
    ["starting", "sampling", "releasing", "released", "hung", "unavailable"];

pub fn name_of(state: NvmlState) -> &'static str {
    match state {
        NvmlState::Starting => "starting",
        NvmlState::Sampling => "sampling",
        NvmlState::Releasing => "releasing",
        NvmlState::Released => "released",
        NvmlState::Hung => "hung",
        NvmlState::Unavailable => "unavailable",
    }
}
