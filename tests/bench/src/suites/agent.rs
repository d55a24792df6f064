//! The agent's CPU and memory, with its NVML process and its BPF maps, on 8 simulated GPUs.
//!
//! Each size has a host and an agent of its own, and both are measured in the same windows. An upload
//! is too rare to fall into most windows, so one is brought about at the end, and the time of the thread
//! that uploads is spread over all that was recorded.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use whyidle_testkit::agent::Agent;
use whyidle_testkit::job::Job;

use crate::bench::Bench;
use crate::daemon::{Host, check_traced};
use crate::figure::Figure;
use crate::footprint::Footprint;
use crate::parts;
use crate::row::Row;

const GPUS: usize = 8;
/// Until then the agent looks harder at a new thread.
const WARM_UP: Duration = Duration::from_secs(30);
/// Twice the longest cycle of the agent's work: the checkpoints of sleeping threads.
const WINDOW: Duration = Duration::from_secs(40);
const UPLOADER: &str = "whyidle-upload";
const MOST_CPU_PERCENT: f64 = 0.5;
const MOST_MEGABYTES: f64 = 48.0;

struct Arm {
    active: usize,
    jobs: Vec<Job>,
    agent: Agent,
    footprint: Footprint,
    started: Instant,
    start_up_megabytes: f64,
    readings: Vec<Reading>,
    _host: Host,
}

struct Reading {
    at: Instant,
    /// Without uploads.
    cpu_s: f64,
    megabytes: f64,
    own_megabytes: f64,
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let (active, warm_up, window) = match bench.is_smoke {
        true => ([8, 16], Duration::ZERO, Duration::from_secs(2) / bench.rounds as u32),
        false => ([20, 200], WARM_UP, WINDOW),
    };
    let (mut small, mut large) = (Arm::start(bench, active[0])?, Arm::start(bench, active[1])?);
    for pause in [warm_up].into_iter().chain(std::iter::repeat_n(window, bench.rounds)) {
        thread::sleep(pause);
        small.read()?;
        large.read()?;
    }
    // In this order: a proportional size is that of one agent only once the other has gone.
    let mut rows = small.finish(false)?;
    rows.extend(large.finish(true)?);
    Ok(rows)
}

impl Arm {
    /// With ten sleeping threads for each active one.
    fn start(bench: &Bench, active: usize) -> Result<Self> {
        let host = Host::new(bench, GPUS as u32)?;
        let start_job = |gpu: usize| {
            let [active, sleeping] =
                [active, 10 * active].map(|all| ((all + gpu) / GPUS).to_string());
            let mut job = parts::command(["crowd", &active, &sleeping])?;
            Ok(Job::spawn(host.give(&mut job, gpu as u32)).ready())
        };
        let jobs = (0..GPUS).map(start_job).collect::<Result<_>>()?;
        let (agent, started) = (host.start_agent(bench, &[])?, Instant::now());
        agent.wait_for("whyidle_agent_traced_threads", |count| count >= 11.0 * active as f64);
        let footprint = Footprint::of(agent.pid())?;
        let start_up_megabytes = footprint.peak_megabytes()?;
        let readings = Vec::new();
        Ok(Self {
            active,
            jobs,
            agent,
            footprint,
            started,
            start_up_megabytes,
            readings,
            _host: host,
        })
    }

    fn read(&mut self) -> Result<()> {
        let Self { footprint, readings, .. } = self;
        if readings.is_empty() {
            footprint.forget_peak()?;
        }
        readings.push(Reading {
            at: Instant::now(),
            cpu_s: footprint.cpu_s()? - footprint.thread_cpu_s(UPLOADER)?,
            megabytes: footprint.megabytes("Rss")?,
            own_megabytes: footprint.megabytes("Anonymous")?,
        });
        Ok(())
    }

    fn finish(mut self, is_judged: bool) -> Result<Vec<Row>> {
        let (agent, footprint, readings) = (&self.agent, &self.footprint, &self.readings);
        check_traced(agent, 11 * self.active)?;
        let proportional = footprint.megabytes("Pss")?;
        let resident = footprint.megabytes("Rss")?;
        let (recorded_s, uploads) =
            (self.started.elapsed().as_secs_f64(), "whyidle_agent_uploads_total");
        let before = agent.metric(uploads);
        // The agent uploads when a holder exits.
        self.jobs.pop();
        agent.wait_for(uploads, |count| Some(count) > before);
        check_traced(agent, 0)?;
        let uploading = 100.0 * footprint.thread_cpu_s(UPLOADER)? / recorded_s;
        let cpu = Figure::of_pairs(readings, &readings[1..], |from, to| {
            100.0 * (to.cpu_s - from.cpu_s) / (to.at - from.at).as_secs_f64() + uploading
        });

        let size = format!("{} active and {} sleeping threads", self.active, 10 * self.active);
        let row = |measure, figure: Figure| Row::new(format!("{size}: {measure}"), figure);
        let limit = |row: Row, most| if is_judged { row.at_most(most) } else { row };
        let steady = |value: fn(&Reading) -> f64| Figure::of(&readings[1..], value);
        let peak = footprint.peak_megabytes()?;
        let mut rows = vec![
            limit(row("CPU, % of a core", cpu), MOST_CPU_PERCENT),
            row("of that, encoding and uploading", uploading.into()),
            limit(row("sum of RSS and BPF maps, MB", steady(|it| it.megabytes)), MOST_MEGABYTES),
            row("of that, BPF maps", footprint.maps_megabytes().into()),
            row("of that, mapped files", steady(|it| it.megabytes - it.own_megabytes)),
            limit(row("the sum's peak in an upload, MB", peak.into()), MOST_MEGABYTES),
            row("the sum's peak during start-up, MB", self.start_up_megabytes.into()),
        ];
        if is_judged {
            // The kernel keeps no peak of PSS. All growth is taken to be the agent's alone.
            let peak = proportional + peak - resident;
            rows.push(row("PSS and BPF maps, MB", proportional.into()));
            rows.push(row("their peak in an upload, MB", peak.into()).at_most(MOST_MEGABYTES));
        }
        self.agent.stop();
        Ok(rows)
    }
}
