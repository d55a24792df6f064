//! How much longer the same work takes with the agent running.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use whyidle_testkit::job::Job;

use crate::bench::Bench;
use crate::daemon::{Host, check_traced};
use crate::figure::Figure;
use crate::row::Row;
use crate::run_time;

/// The shape and size that the workload takes, its name, and what it counts.
const JOBS: [(&str, &str, &str, &str); 4] = [
    ("loader", "64", "DataLoader, batches of 64", "batches"),
    ("launches", "30000", "30,000 launches a second", "launches"),
    ("loader", "640", "DataLoader, batches of 640", "batches"),
    ("launches", "3000", "3,000 launches a second", "launches"),
];

#[derive(Clone, Copy)]
struct Lap {
    seconds: f64,
    steps: f64,
    /// Of the lap's time, in percent.
    bpf_share: f64,
}

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let python = whyidle_testkit::find_python(&["torch"]).map_err(|why| anyhow!(why))?;
    let workload = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads/fixed_work.py");
    let (jobs, seconds) = if bench.is_smoke { (&JOBS[..2], "0.1") } else { (&JOBS[..], "1.5") };
    let mut rows = Vec::new();
    for (shape, size, name, unit) in jobs {
        let host = Host::new(bench, 1)?;
        let mut command = Command::new(&python);
        command.arg(&workload).args([shape, size, seconds]).env("PYTHONDONTWRITEBYTECODE", "1");
        let mut job = Job::spawn(host.give(&mut command, 0)).ready();
        // The second arm without the agent shows what noise alone does.
        let [off, on, again] = bench.interleave([false, true, false], |has_agent| {
            if *has_agent { traced_lap(bench, &host, &mut job) } else { lap(&mut job) }
        })?;
        let slowdown = |arm| {
            Figure::of_pairs(arm, &off, |arm: &Lap, off| 100.0 * (arm.seconds / off.seconds - 1.0))
        };
        let row = |measure: &str, figure| Row::new(format!("{name}: {measure}"), figure);
        rows.extend([
            row(&format!("{unit} a second"), Figure::of(&off, |lap| lap.steps / lap.seconds)),
            row("slowdown with the agent, %", slowdown(&on)),
            row("slowdown with no agent (noise), %", slowdown(&again)),
            row(
                "BPF run time on all cores, % of the job's time",
                Figure::of(&on, |lap| lap.bpf_share),
            )
            .at_most(0.3),
        ]);
    }
    Ok(rows)
}

fn lap(job: &mut Job) -> Result<Lap> {
    job.tell("");
    let answer = job.line();
    let (seconds, steps) =
        answer.split_once(' ').with_context(|| format!("the job said {answer}"))?;
    Ok(Lap { seconds: seconds.parse()?, steps: steps.parse()?, bpf_share: 0.0 })
}

/// Counting costs time too, so it has a lap of its own, which also lets the agent settle.
fn traced_lap(bench: &Bench, host: &Host, job: &mut Job) -> Result<Lap> {
    let agent = host.start_agent(bench, &[])?;
    agent.wait_for("whyidle_agent_traced_threads", |count| count > 0.0);
    let (bpf_ns, took) = run_time::of_programs(agent.pid(), || {
        let started = Instant::now();
        lap(job).map(|_| started.elapsed())
    })?;
    let timed = lap(job)?;
    check_traced(&agent, 1)?;
    agent.stop();
    Ok(Lap { bpf_share: 100.0 * bpf_ns / took.as_nanos() as f64, ..timed })
}
