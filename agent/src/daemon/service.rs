//! The daemon's loop: step the recording, take requests, and say how it is going.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::{debug, error, info};
use whyidle_pipeline::Data;

use super::config::Config;
use super::control::{self, Caller, DONE};
use super::health::{self, Board, Health};
use super::notify::Notifier;
use super::{http, logs, program, signals};
use crate::{NvmlState, Sources, Tracing, Watch, WatchOptions};

/// A little under a second, so that a turn which comes every half second is not too early.
const POST_EVERY: Duration = Duration::from_millis(950);
/// Callers that gave up on a hung driver must not use up descriptors.
const MAX_WAITING: usize = 32;

pub enum Request {
    Stop,
    /// For so long, or until `Resume`.
    Release(Option<Duration>, Option<Caller>),
    Resume(Option<Caller>),
}

pub fn run(config: Config) -> Result<ExitCode> {
    let data = config.required_data()?;
    logs::start(config.log_level, config.log_format)?;
    config.warnings.iter().for_each(|warning| logs::warn(warning));
    let outcome = catch_unwind(AssertUnwindSafe(|| serve(config, data)));
    if let Ok(Err(error)) = &outcome {
        error!("{error:#}");
    }
    logs::flush();
    Ok(if matches!(outcome, Ok(Ok(()))) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(config: Config, data: Data) -> Result<()> {
    let ((sender, requests), board) = (mpsc::channel(), Board::default());
    program::raise_descriptor_limit();
    signals::relay(sender.clone()).context("cannot handle signals")?;
    http::serve(&config, board.clone())?;
    if let Err(error) = control::serve(sender) {
        logs::warn(&format!("`release` cannot reach this agent, so use SIGUSR1: {error}"));
    }
    let (origin, spool) = (config.origin, config.spooling.folder_for(&data));
    let options = WatchOptions {
        data: data.clone(),
        origin: origin.clone(),
        spooling: config.spooling,
        nvml_process: program::nvml_process(config.nvml_library.as_deref()),
        labels: config.labels.into_iter().collect(),
        price_per_hour: config.price_per_hour,
        cuda_probes: config.cuda_probes,
        tracing: config.tracing,
        warn: logs::warn,
    };
    let Config { dcgm, kubernetes, slurm, docker, servers, marks, .. } = config;
    let watch =
        Watch::start_with(options, Sources { dcgm, kubernetes, slurm, docker, servers, marks })?;
    info!(
        version = env!("CARGO_PKG_VERSION"),
        pid = std::process::id(),
        data = data.to_string(),
        spool = spool.display().to_string(),
        cluster = origin.cluster,
        host = origin.host,
        source = watch.status().source,
        "started"
    );
    let notifier = Notifier::from_environment();
    // A mode that the operator chose is no reason for an alert.
    let is_mode_chosen = matches!(
        (config.tracing, watch.status().source),
        (Tracing::Off, _) | (Tracing::Proc, "proc")
    );
    let (resume_at, waiting, posted) = (None, VecDeque::new(), None);
    let mut service =
        Service { watch, is_mode_chosen, board, notifier, resume_at, waiting, posted };
    crate::memory::release_code();
    service.turn_until_stopped(&requests);
    info!("stopping");
    service.notifier.stopping();
    service.watch.finish()?;
    info!("stopped");
    Ok(())
}

struct Service {
    watch: Watch,
    is_mode_chosen: bool,
    board: Board,
    notifier: Notifier,
    resume_at: Option<Instant>,
    /// For NVML to be released.
    waiting: VecDeque<Caller>,
    posted: Option<Instant>,
}

impl Service {
    fn turn_until_stopped(&mut self, requests: &Receiver<Request>) {
        loop {
            self.watch.step();
            if !self.waiting.is_empty() || self.posted.is_none_or(|at| at.elapsed() >= POST_EVERY) {
                self.post();
            }
            self.notifier.turn();
            match requests.recv_timeout(self.watch.pause()) {
                Ok(Request::Stop) => return,
                Ok(Request::Release(duration, caller)) => self.release(duration, caller),
                Ok(Request::Resume(caller)) => self.resume(caller),
                Err(_) if self.resume_at.is_some_and(|at| at <= Instant::now()) => {
                    self.resume(None)
                }
                Err(_) => {}
            }
        }
    }

    fn release(&mut self, duration: Option<Duration>, caller: Option<Caller>) {
        info!(seconds = duration.map(|duration| duration.as_secs_f64()), "asked to release NVML");
        self.watch.release_nvml();
        self.resume_at = duration.and_then(|duration| Instant::now().checked_add(duration));
        self.waiting.extend(caller);
        if self.waiting.len() > MAX_WAITING
            && let Some(oldest) = self.waiting.pop_front()
        {
            oldest.answer("too many callers are waiting");
        }
        self.posted = None;
    }

    fn resume(&mut self, caller: Option<Caller>) {
        info!("resuming NVML");
        self.watch.resume_nvml();
        self.resume_at = None;
        self.waiting
            .drain(..)
            .for_each(|waiting| waiting.answer("it resumed before it had let go"));
        self.post();
        caller.into_iter().for_each(|caller| caller.answer(DONE));
    }

    fn post(&mut self) {
        let (mut status, before) = (self.watch.status(), self.board.read());
        status.degraded.take_if(|_| self.is_mode_chosen);
        let before = before.as_ref().map(|before| &before.status);
        let state = status.gpus.state;
        if before.is_none_or(|before| before.gpus.state != state) {
            info!(gpus = status.gpus.gpus.len(), "NVML is {}", health::name_of(state));
        }
        if let Some(before) = before.map(|before| &before.storage) {
            let now = &status.storage;
            if before.upload_problem.is_some() && now.upload_problem.is_none() {
                info!("uploads work again");
            }
            if now.uploads > before.uploads {
                debug!(
                    bytes = now.uploaded_bytes.saturating_sub(before.uploaded_bytes),
                    "uploaded"
                );
            }
        }
        self.board.post(status, self.watch.source_health());
        self.posted = Some(Instant::now());
        self.notifier.status(&Health::of(self.board.read().as_deref()).line());
        if state == NvmlState::Released {
            self.waiting.drain(..).for_each(|caller| caller.answer(DONE));
        }
    }
}
