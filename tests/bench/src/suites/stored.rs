//! Stored bytes per GPU-day: of a PyTorch DataLoader job, and of GPUs that nobody holds.
//!
//! By default an agent uploads every 270 s on average, so a day is 320 uploads. Each host is recorded for
//! that long into one upload, whose objects are counted whole, footers and all, 320 times. A second agent
//! on the largest host uploads ten times as often. That, and the hosts of one GPU, show what the objects
//! themselves cost.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use whyidle_testkit::agent::Agent;
use whyidle_testkit::job::Job;

use crate::bench::Bench;
use crate::daemon::{Host, check_traced};
use crate::figure::Figure;
use crate::row::Row;

const GPUS: u32 = 8;
const PERIOD: &str = "WHYIDLE_UPLOAD_EVERY_SECONDS";
/// An upload comes after 80% to 100% of its period.
const MEAN_SHARE_OF_PERIOD: f64 = 0.9;
const DEFAULT_PERIOD_S: f64 = 300.0;
const SERVER_TAKES: Duration = Duration::from_millis(150);
/// The training loop, its two decoys and its two workers.
const LEAST_THREADS: usize = 5;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let period_s = if bench.is_smoke { 4.0 } else { DEFAULT_PERIOD_S };
    let length = Duration::from_secs_f64(MEAN_SHARE_OF_PERIOD * period_s);
    let gpus = if bench.is_smoke { 2 } else { GPUS };
    let [busy, busy_1, idle, idle_1] = [gpus, 1, gpus, 1].map(|gpus| Host::new(bench, gpus));
    let [busy, busy_1, idle, idle_1] = [busy?, busy_1?, idle?, idle_1?];
    let decoy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let places = (0..gpus).map(|gpu| (&busy, gpu)).chain([(&busy_1, 0)]);
    let mut jobs: Vec<_> =
        places.map(|(host, gpu)| start_job(host, gpu, &decoy)).collect::<Result<_>>()?;
    // Each says when it begins to train.
    jobs.iter_mut().for_each(|job| drop(job.line()));

    let often = busy.beside(bench)?;
    let frequent = often.start_agent(bench, &[(PERIOD, &(period_s / 10.0).to_string())])?;
    let mut agents = Vec::new();
    for (host, jobs) in [(&busy, gpus), (&busy_1, 1), (&idle, 0), (&idle_1, 0)] {
        let agent = host.start_agent(bench, &[(PERIOD, "3600")])?;
        agents.push((agent, Instant::now() + length, jobs));
    }
    for (agent, until, jobs) in agents {
        thread::sleep(until.saturating_duration_since(Instant::now()));
        stop(agent, jobs)?;
    }
    stop(frequent, gpus)?;
    ensure!(busy.data().join("v1/thread_sums").exists(), "no thread of the jobs was recorded");

    let per_day = |bytes: u64, gpus: u32, length: Duration| {
        bytes as f64 / 1e6 / f64::from(gpus) * 86_400.0 / length.as_secs_f64()
    };
    let of =
        |host: &Host, gpus| anyhow::Ok(per_day(uploads(&host.data())?.iter().sum(), gpus, length));
    let mut short = uploads(&often.data())?;
    // The last is cut short.
    short.pop();
    let short = Figure::of(&short, |bytes| per_day(*bytes, gpus, length / 10));
    Ok(vec![
        Row::new(
            format!("A DataLoader job on each of {gpus} GPUs, MB a GPU-day"),
            of(&busy, gpus)?,
        )
        .at_most(10.0),
        Row::new("The same, uploading ten times as often", short),
        Row::new("The same job on a host of 1 GPU", of(&busy_1, 1)?),
        Row::new(format!("An idle host of {gpus} GPUs, MB a GPU-day"), of(&idle, gpus)?)
            .at_most(1.0),
        Row::new("An idle host of 1 GPU", of(&idle_1, 1)?),
    ])
}

/// Its workers fetch each sample from a server; `decoy` never answers.
fn start_job(host: &Host, gpu: u32, decoy: &TcpListener) -> Result<Job> {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut job =
        Command::new(whyidle_testkit::find_python(&["torch"]).map_err(|why| anyhow!(why))?);
    job.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads/dataloader.py"))
        .arg("network");
    job.env("SERVER", server.local_addr()?.port().to_string());
    job.env("DECOY", decoy.local_addr()?.port().to_string());
    // Nine jobs that spin while their kernels run would need three cores.
    job.arg("blocking").envs([("SECONDS_TO_RUN", "500"), ("PYTHONDONTWRITEBYTECODE", "1")]);
    thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            thread::spawn(move || {
                client.read_exact(&mut [0])?;
                thread::sleep(SERVER_TAKES);
                client.write_all(b"!")
            });
        }
    });
    Ok(Job::spawn(host.give(&mut job, gpu)))
}

fn stop(agent: Agent, jobs: u32) -> Result<()> {
    check_traced(&agent, LEAST_THREADS * jobs as usize)?;
    agent.stop();
    Ok(())
}

/// The bytes of each upload, in order. Its objects all have one name.
fn uploads(data: &Path) -> Result<Vec<u64>> {
    let (mut folders, mut sizes) = (Vec::<PathBuf>::from([data.join("v1")]), BTreeMap::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.metadata()? {
                found if found.is_dir() => folders.push(entry.path()),
                found => *sizes.entry(entry.file_name()).or_default() += found.len(),
            }
        }
    }
    ensure!(!sizes.is_empty(), "nothing was stored in {}", data.display());
    Ok(sizes.into_values().collect())
}
