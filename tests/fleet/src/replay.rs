//! A job with as many threads and rows as a real one: the ten seconds in `replay/`, over and over.
//!
//! They are from a recording of `dataloader.py 4 network` of the accuracy benchmark, on the simulated GPU.

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyidle_pipeline::tables::{
    CpuSample, GpuHolder, GpuProcessSample, GpuSample, GpuState, Process, Thread, ThreadSpan,
    ThreadSum,
};
use whyidle_pipeline::{Evidence, Timestamp};

use crate::plan::{Host, Minutes, Stint, at};

const SECOND_US: i64 = 1_000_000;
const LENGTH_US: usize = 10_000_000;
const FEEDER: i64 = 1;
const DENSE_THREADS: i64 = 16;
/// Each GPU's threads are numbered from a multiple of this.
const THREADS_PER_GPU: i64 = 1000;
const SLEEPERS: std::ops::Range<i64> = 100..350;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Job {
    /// A recorded PyTorch DataLoader with four workers
    Dataloader,
    /// The same with 250 more threads, which sleep
    Crowd,
    /// The same GPU work, by 16 threads that all wake each other
    Dense,
}

/// A line of any of the files. Its times count from the start of the ten seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    at_us: i64,
    end_us: i64,
    thread: i64,
    process: i64,
    name: String,
    state: String,
    resource: Option<String>,
    detail: Option<String>,
    token: Option<i32>,
    in_cuda: bool,
    cuda_call: Option<String>,
    ended_by: Option<String>,
    waker: Option<i64>,
    duration_us: i32,
    waits: Option<i32>,
    samples: i32,
    busy_percent: i32,
    memory_busy_percent: Option<i32>,
    memory_used_bytes: Option<i64>,
    power_mw: Option<i32>,
}

pub struct Replay {
    threads: Vec<Line>,
    sums: Vec<Line>,
    spans: Vec<Line>,
    cpu_samples: Vec<Line>,
    gpu_samples: Vec<Line>,
    polls: Vec<Line>,
    sleepers: Vec<i64>,
}

impl Replay {
    pub fn of(job: Job) -> Result<Self> {
        let mut replay = Self {
            threads: read(include_str!("../replay/threads.csv"))?,
            sums: read(include_str!("../replay/thread_sums.csv"))?,
            spans: read(include_str!("../replay/thread_spans.csv"))?,
            cpu_samples: read(include_str!("../replay/cpu_samples.csv"))?,
            gpu_samples: read(include_str!("../replay/gpu_samples.csv"))?,
            polls: read(include_str!("../replay/polls.csv"))?,
            sleepers: Vec::new(),
        };
        match job {
            Job::Dataloader => {}
            Job::Crowd => replay.add_sleepers(),
            Job::Dense => replay.make_dense(),
        }
        Ok(replay)
    }

    fn add_sleepers(&mut self) {
        let line =
            |thread| Line { thread, process: FEEDER, name: "pool".into(), ..Line::default() };
        self.threads.extend(SLEEPERS.map(line));
        self.sleepers = SLEEPERS.collect();
    }

    /// In each second, each thread runs, waits for a core, and waits for each of the others.
    fn make_dense(&mut self) {
        let named = |thread| Line {
            thread,
            process: FEEDER,
            name: format!("thread-{thread}"),
            ..Line::default()
        };
        self.threads = (1..=DENSE_THREADS).map(named).collect();
        self.cpu_samples.retain(|line| line.thread == FEEDER);
        (self.sums, self.spans) = (Vec::new(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for at_us in (0..LENGTH_US as i64).step_by(SECOND_US as usize) {
            for thread in 1..=DENSE_THREADS {
                let line = |state: &str, duration_us| Line {
                    at_us,
                    thread,
                    state: state.into(),
                    duration_us,
                    ..Line::default()
                };
                let longest_us = if thread == FEEDER { 50_000 } else { 65_000 };
                let waits =
                    (1..=DENSE_THREADS).filter(|waker| *waker != thread).map(|waker| Line {
                        ended_by: Some("thread".into()),
                        waker: Some(waker),
                        ..line("futex", random.i32(longest_us * 3 / 4..longest_us))
                    });
                let waits = Vec::from_iter(waits);
                let rest_us = SECOND_US as i32 - waits.iter().map(|it| it.duration_us).sum::<i32>();
                self.sums.extend(waits);
                self.sums.extend([
                    line("runnable", rest_us / 10),
                    line("running", rest_us - rest_us / 10),
                ]);
            }
        }
    }

    pub fn add(&self, evidence: &mut Evidence, host: &Host, stint: &Stint, part: &Minutes) {
        let base = stint.gpu as i64 * THREADS_PER_GPU;
        self.describe(evidence, stint, at(part.start), base);
        evidence.add(self.sleepers.iter().map(|thread| ThreadSpan {
            ts: at(stint.span.start).max(at(part.start).day_start()),
            end_ts: at(part.end),
            thread: base + thread,
            state: "futex".into(),
            is_open: true,
            ..ThreadSpan::default()
        }));
        for start_us in (at(part.start).0..at(part.end).0).step_by(LENGTH_US) {
            self.add_threads(evidence, start_us, base);
            self.add_card(evidence, start_us, &host.gpu_uuids[stint.gpu], base + FEEDER);
        }
    }

    fn describe(&self, evidence: &mut Evidence, stint: &Stint, ts: Timestamp, base: i64) {
        let started_at = at(stint.span.start);
        evidence.add(self.threads.iter().map(|line| Thread {
            ts,
            thread: base + line.thread,
            process: base + line.process,
            tid: (1000 + base + line.thread) as i32,
            name: line.name.clone(),
            started_at,
            ended_at: None,
            has_called_cuda: Some(line.thread == FEEDER),
        }));
        let mains = self.threads.iter().filter(|line| line.thread == line.process);
        evidence.add(mains.map(|line| Process {
            ts,
            process: base + line.process,
            parent: (line.process != FEEDER).then_some(base + FEEDER),
            pid: (1000 + base + line.process) as i32,
            name: Some(line.name.clone()),
            run: stint.holder().map(|pod| pod.run.clone()),
            traced: true,
            started_at: Some(started_at),
            ..Process::default()
        }));
    }

    fn add_threads(&self, evidence: &mut Evidence, start_us: i64, base: i64) {
        evidence.add(self.sums.iter().map(|line| ThreadSum {
            ts: Timestamp(start_us + line.at_us),
            thread: base + line.thread,
            state: line.state.clone(),
            resource: line.resource.clone(),
            token: line.token,
            in_cuda: line.in_cuda,
            ended_by: line.ended_by.clone(),
            waker: line.waker.map(|waker| base + waker),
            duration_us: line.duration_us,
            waits: line.waits,
            detail: line.detail.clone(),
            ..ThreadSum::default()
        }));
        evidence.add(self.spans.iter().map(|line| ThreadSpan {
            ts: Timestamp(start_us + line.at_us),
            end_ts: Timestamp(start_us + line.end_us),
            thread: base + line.thread,
            state: line.state.clone(),
            resource: line.resource.clone(),
            ended_by: line.ended_by.clone(),
            ..ThreadSpan::default()
        }));
        evidence.add(self.cpu_samples.iter().map(|line| CpuSample {
            ts: Timestamp(start_us + line.at_us),
            thread: base + line.thread,
            state: line.state.clone(),
            resource: line.resource.clone(),
            in_cuda: line.in_cuda,
            samples: line.samples,
            detail: line.detail.clone(),
            cuda_call: line.cuda_call.clone(),
        }));
    }

    fn add_card(&self, evidence: &mut Evidence, start_us: i64, gpu_uuid: &str, process: i64) {
        let ts = |line: &Line| Timestamp(start_us + line.at_us);
        evidence.add(self.gpu_samples.iter().map(|line| GpuSample {
            ts: ts(line),
            end_ts: Timestamp(start_us + line.end_us),
            gpu_uuid: gpu_uuid.into(),
            busy_percent: Some(line.busy_percent),
            memory_busy_percent: line.memory_busy_percent,
            method: "ring".into(),
            ..GpuSample::default()
        }));
        evidence.add(self.polls.iter().map(|line| GpuState {
            ts: ts(line),
            gpu_uuid: gpu_uuid.into(),
            memory_used_bytes: line.memory_used_bytes,
            power_mw: line.power_mw,
            clock_event_reasons: Some(0),
            holder_count: Some(1),
            ..GpuState::default()
        }));
        evidence.add(self.polls.iter().map(|line| GpuHolder {
            ts: ts(line),
            gpu_uuid: gpu_uuid.into(),
            process,
            kind: "compute".into(),
            memory_bytes: line.memory_used_bytes,
            mig_uuid: None,
        }));
        evidence.add(self.polls.iter().map(|line| GpuProcessSample {
            ts: ts(line),
            since_ts: Some(Timestamp(ts(line).0 - SECOND_US)),
            gpu_uuid: gpu_uuid.into(),
            process,
            busy_percent: line.busy_percent,
            memory_busy_percent: None,
        }));
    }
}

fn read<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    Ok(csv::Reader::from_reader(text.as_bytes()).deserialize().collect::<Result<_, _>>()?)
}
