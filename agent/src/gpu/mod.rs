//! GPU evidence, from NVML in a process of its own: a driver can hang or crash whoever calls it.

mod child;
mod device;
mod messages;
mod raw;
mod utilization;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Gpu, GpuHolder, GpuProcessSample, GpuSample, GpuState};

use self::child::NvmlProcess;
use self::messages::{Interval, Message, Poll};
pub use self::worker::serve_nvml;
use crate::Warn;
use crate::census::Census;
use crate::recording::Flush;

/// A slower NVML joins in later: the ring remembers what it missed.
const START_PATIENCE: Duration = Duration::from_secs(2);
const FINISH_PATIENCE: Duration = Duration::from_secs(3);
const HUNG_AFTER: Duration = Duration::from_secs(15);
const MAX_RESTARTS: u32 = 3;

pub struct GpuSource {
    command: Command,
    process: Option<NvmlProcess>,
    restarts: u32,
    /// `None` once its silence has been reported.
    last_heard: Option<Instant>,
    warn: Warn,
    gpus: BTreeMap<String, Gpu>,
    gpus_are_unwritten: bool,
    /// A restarted process reads the ring again.
    written_ns: HashMap<String, u64>,
    intervals: Vec<(String, Interval)>,
    new_polls: Vec<Poll>,
    /// With the process number of each pid in them.
    polls: Vec<(Poll, HashMap<i32, i64>)>,
    problems: Vec<String>,
}

impl GpuSource {
    pub fn start(mut command: Command, warn: Warn) -> Result<Self> {
        let process = NvmlProcess::spawn(&mut command).context("cannot start the NVML reader")?;
        Ok(Self {
            command,
            process: Some(process),
            restarts: 0,
            last_heard: Some(Instant::now()),
            warn,
            gpus: BTreeMap::new(),
            gpus_are_unwritten: false,
            written_ns: HashMap::new(),
            intervals: Vec::new(),
            new_polls: Vec::new(),
            polls: Vec::new(),
            problems: Vec::new(),
        })
    }

    /// Fails if NVML is known to be unusable.
    pub fn await_devices(&mut self) -> Result<()> {
        let Some(process) = &self.process else { return Ok(()) };
        match process.messages.recv_timeout(START_PATIENCE) {
            Ok(Message::Failed(why)) => bail!(why),
            Ok(message) => self.accept(message),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                bail!("NVML crashed as it started; check that `nvidia-smi` works")
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.gpus.len()
    }

    pub fn receive(&mut self) {
        while let Some(process) = &self.process {
            match process.messages.try_recv() {
                Ok(message) => self.accept(message),
                Err(TryRecvError::Disconnected) => self.restart(),
                Err(TryRecvError::Empty) => {
                    if self.last_heard.take_if(|heard| heard.elapsed() > HUNG_AFTER).is_some() {
                        self.report(
                            "NVML does not answer, so GPU time is unobserved for now".into(),
                        );
                    }
                    return;
                }
            }
        }
    }

    /// The pids that `identify_holders` is about to look up.
    pub fn new_holders(&self) -> impl Iterator<Item = i32> {
        self.new_polls.iter().flat_map(|poll| {
            let pids = poll.holders.iter().map(|holder| holder.pid);
            pids.chain(poll.uses.iter().map(|used| used.pid))
        })
    }

    /// Looks up the processes in new polls while they still exist, and returns their pids.
    pub fn identify_holders(&mut self, census: &mut Census) -> Vec<i32> {
        let mut seen = Vec::new();
        for poll in self.new_polls.drain(..) {
            let pids = poll.holders.iter().map(|holder| holder.pid);
            let pids = pids.chain(poll.uses.iter().map(|used| used.pid));
            let numbers: HashMap<_, _> =
                pids.map(|pid| (pid, census.holder(pid, poll.at_ns))).collect();
            seen.extend(numbers.keys());
            self.polls.push((poll, numbers));
        }
        seen
    }

    /// Collects the samples up to now, and ends the NVML process.
    pub fn finish(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        process.close();
        let deadline = Instant::now() + FINISH_PATIENCE;
        loop {
            match process.messages.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(message) => self.accept(message),
                Err(RecvTimeoutError::Timeout) if self.last_heard.is_some() => {
                    return self
                        .report("NVML does not answer, so some GPU time is unobserved".into());
                }
                Err(_) => return,
            }
        }
    }

    fn accept(&mut self, message: Message) {
        self.last_heard = Some(Instant::now());
        match message {
            Message::Failed(why) => {
                self.process = None;
                self.report(why);
            }
            Message::Devices { gpus, problems } => {
                self.gpus.extend(gpus.into_iter().map(|gpu| (gpu.gpu_uuid.clone(), gpu)));
                self.gpus_are_unwritten = true;
                problems.into_iter().for_each(|problem| self.report(problem));
            }
            Message::Poll(poll) => self.new_polls.push(poll),
            Message::Utilization { gpu_uuid, intervals } => {
                self.intervals.extend(intervals.into_iter().map(|found| (gpu_uuid.clone(), found)));
            }
        }
    }

    fn restart(&mut self) {
        self.restarts += 1;
        let may_restart = self.restarts <= MAX_RESTARTS;
        self.process = may_restart.then(|| NvmlProcess::spawn(&mut self.command).ok()).flatten();
        if self.process.is_none() {
            self.report("NVML keeps crashing, so GPU time from here on is unobserved".into());
        }
    }

    fn report(&mut self, problem: String) {
        (self.warn)(&problem);
        self.problems.push(problem);
    }

    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        if std::mem::take(&mut self.gpus_are_unwritten) || flush.repeat {
            evidence.add(flush.stamp(self.gpus.values().cloned(), |row| &mut row.ts));
        }
        evidence
            .add(self.problems.drain(..).map(|problem| flush.event("nvml_problem", problem, 1)));
        self.flush_intervals(flush, evidence);
        self.flush_polls(flush, evidence);
    }

    fn flush_intervals(&mut self, flush: &Flush, evidence: &mut Evidence) {
        evidence.add(self.intervals.drain(..).filter_map(|(gpu_uuid, interval)| {
            let written_ns = self.written_ns.entry(gpu_uuid.clone()).or_default();
            let ts = flush.clock.utc(interval.start_ns.max(*written_ns));
            *written_ns = interval.end_ns.max(*written_ns);
            let reading = interval.reading.as_ref().ok();
            let row = GpuSample {
                ts,
                end_ts: flush.clock.utc(interval.end_ns),
                gpu_uuid,
                busy_percent: reading.map(|reading| reading.busy_percent),
                memory_busy_percent: reading.and_then(|reading| reading.memory_busy_percent),
                method: if interval.from_ring { "ring" } else { "point" }.into(),
                missing: interval.reading.err(),
            };
            (row.ts < row.end_ts && interval.end_ns > flush.start_ns).then_some(row)
        }));
    }

    fn flush_polls(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let (mut states, mut holders, mut uses, mut discarded) = (vec![], vec![], vec![], 0);
        for (poll, numbers) in self.polls.drain(..) {
            let (ts, gpu_uuid) = (flush.clock.utc(poll.at_ns), &poll.state.gpu_uuid);
            holders.extend(poll.holders.into_iter().map(|holder| GpuHolder {
                ts,
                gpu_uuid: gpu_uuid.clone(),
                process: numbers[&holder.pid],
                kind: holder.kind,
                memory_bytes: holder.memory_bytes,
            }));
            let recent = poll.uses.iter().filter(|used| used.at_ns >= flush.start_ns);
            uses.extend(recent.map(|used| GpuProcessSample {
                ts: flush.clock.utc(used.at_ns),
                since_ts: used.since_ns.map(|ns| flush.clock.utc(ns)),
                gpu_uuid: gpu_uuid.clone(),
                process: numbers[&used.pid],
                busy_percent: used.reading.busy_percent,
                memory_busy_percent: used.reading.memory_busy_percent,
            }));
            discarded += poll.discarded;
            states.push(GpuState { ts, ..poll.state });
        }
        evidence.add(states).add(holders).add(uses);
        let detail = || "NVML gave samples that made no sense, which were left out".into();
        evidence.add(
            (discarded > 0).then(|| flush.event("nvml_samples_discarded", detail(), discarded)),
        );
    }
}
