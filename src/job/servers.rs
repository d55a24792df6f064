//! The model servers that a run called on its own host.

use anyhow::Result;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::job::{Call, Usage};
use whyidle_queries::{Error, Session};

use crate::selection::Selection;

/// One address that the run called.
pub struct Called {
    pub call: Call,
    /// Those that held a GPU for it.
    pub runs: Vec<String>,
    /// Reads their host while the caller lived.
    pub meanwhile: Selection,
}

/// A server's GPU time while the caller lived, whoever it worked for.
#[derive(Serialize)]
pub struct Server {
    pub peer: String,
    pub kind: Option<String>,
    pub host: String,
    pub workload: Option<String>,
    pub runs: Vec<String>,
    pub waited_seconds: Option<f64>,
    /// Of the caller's life.
    #[serde(skip)]
    pub seconds: f64,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The longest wait first. `session` is open on `selection`, with or without its prices.
pub fn called_by(run: &str, session: &Session, selection: &Selection) -> Result<Vec<Called>> {
    let time = |us| Some(Timestamp(us).to_jiff().to_string());
    let called = |calls: &[Call]| {
        let call = calls[0].clone();
        let meanwhile = Selection {
            since: time(call.from_us),
            until: time(call.to_us),
            cluster: Some(call.cluster.clone()),
            host: Some(call.host.clone()),
            // Of recordings that overlap, this picks the one that knows the server by that name.
            run: (calls.len() == 1).then(|| call.run.clone()),
            ..selection.clone()
        };
        Called { call, runs: calls.iter().map(|call| call.run.clone()).collect(), meanwhile }
    };
    let calls = session.calls_of(run)?;
    Ok(calls.chunk_by(|a, b| (&a.host, &a.peer) == (&b.host, &b.peer)).map(called).collect())
}

/// Those that held a GPU while the run lived.
pub fn servers_of(run: &str, session: &Session, selection: &Selection) -> Result<Vec<Server>> {
    let called = called_by(run, session, selection)?.into_iter();
    called.filter_map(|called| Server::read(called).transpose()).collect()
}

impl Called {
    /// Opens `meanwhile`. A daemon can know the server before it has stored the caller's time; the
    /// caller's own recording then has it.
    pub fn open(&mut self) -> Result<Session> {
        match self.meanwhile.open() {
            Err(error) if matches!(error.downcast_ref(), Some(Error::RunUsedNoGpu { .. })) => {
                self.meanwhile.run = None;
                self.meanwhile.open()
            }
            session => session,
        }
    }
}

impl Server {
    fn read(mut called: Called) -> Result<Option<Self>> {
        let usage = called.open()?.run_usage(&called.runs)?;
        let Called { call, runs, .. } = called;
        let seconds = (call.to_us - call.from_us) as f64 / 1e6;
        let (Call { host, peer, kind, waited_seconds, .. }, workload) =
            (call, usage.totals.workload.clone());
        let server = Self { peer, kind, host, workload, runs, waited_seconds, seconds, usage };
        Ok((server.usage.totals.gpu_seconds > 0.0).then_some(server))
    }
}
