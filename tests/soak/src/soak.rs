//! Runs the rounds, and compares the agent at rest after the early ones and after the late ones.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use whyidle_gpu_sim::{Config, Simulator};
use whyidle_testkit::agent::Agent;
use whyidle_testkit::job::Job;

use crate::usage::Usage;

/// Longer than the agent remembers what has ended.
const REST: Duration = Duration::from_secs(35);
const MOST_GROWTH: f64 = 1.1;

/// Soak whyidle-agent in fork storms, 10,000 threads and more, and reused pids. Needs root.
#[derive(clap::Parser)]
#[command(name = "cargo xtask soak")]
pub struct Args {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    minutes: u64,
    /// The agent to soak [default: the one built beside this program]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let python = whyidle_testkit::find_python(&[]).map_err(|why| anyhow!(why))?;
    let folder = tempfile::TempDir::with_prefix_in("whyidle-soak-", "/var/tmp")?;
    let path = |name| folder.path().join(name);
    let simulator = Simulator::install(&path("driver"), &Config { gpus: 8, ..Config::default() })?;
    fs::write(path("agent.toml"), "[trace]\nmode = \"ebpf\"\n")?;
    let built = std::env::current_exe()?.with_file_name("whyidle-agent");
    let mut command = Command::new(args.agent.as_ref().unwrap_or(&built));
    command.arg("--out").arg(path("data")).arg("--config").arg(path("agent.toml"));
    command.arg("--nvml-lib").arg(simulator.nvml_path()).args(["--listen", "127.0.0.1:0"]);
    command.envs([("WHYIDLE_DOCKER_ENABLED", "false"), ("WHYIDLE_SLURM_ENABLED", "false")]);
    command.env("WHYIDLE_KUBERNETES_MODE", "off").env("WHYIDLE_MARKS_SOCKET", path("marks.sock"));
    let agent = Agent::spawn(&mut command, &path("log"));

    println!("round  minute  MB at rest  descriptors  threads  map entries  untraced  lost events");
    let (started, mut rounds) = (Instant::now(), Vec::new());
    while started.elapsed().as_secs() < args.minutes * 60 || rounds.len() < 3 {
        round(&agent, &python, &simulator);
        thread::sleep(REST);
        let usage = Usage::of(agent.pid());
        let metric = |name| agent.metric(name).unwrap_or(f64::NAN);
        let entries = metric("whyidle_agent_bpf_map_entries");
        rounds.push(usage);
        println!(
            "{:5}  {:6.1}  {:10.1}  {:11}  {:7}  {entries:11}  {:8}  {:11}",
            rounds.len(),
            started.elapsed().as_secs_f64() / 60.0,
            usage.megabytes,
            usage.descriptors,
            usage.threads,
            metric("whyidle_agent_untraced_threads_total"),
            metric("whyidle_agent_lost_kernel_events_total"),
        );
        ensure!(entries == 0.0, "entries stayed in the BPF maps with no job running");
    }
    let overflowed =
        agent.metric("whyidle_agent_untraced_threads_total").is_some_and(|count| count > 0.0);
    agent.stop();
    ensure!(overflowed, "threads that found no room were not counted");
    judge(&rounds)
}

/// The fork storms go through the usual 32,768 pids every other round or so.
fn round(agent: &Agent, python: &Path, simulator: &Simulator) {
    let start = |shape, gpu: u32| {
        let mut command = Command::new(python);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../workloads/fleet.py")).arg(shape);
        command.env("CUDA", simulator.cuda_path()).env("CUDA_VISIBLE_DEVICES", gpu.to_string());
        command.env("SECONDS_TO_LIVE", "600").env("SECONDS_TO_RUN", "600");
        Job::spawn(command.env("PYTHONDONTWRITEBYTECODE", "1"))
    };
    let others: Vec<_> = (1..4).map(|gpu| start("front", gpu)).collect();
    let mut job = start("storms", 0).ready();
    agent.wait_for("whyidle_agent_runs", |runs| runs == 4.0);
    for order in ["threads 10000", "threads 6500", "join", "forks 5"] {
        job.tell(order);
        assert_eq!(job.line(), "done");
        thread::sleep(Duration::from_secs(3));
    }
    drop((job, others));
}

/// The first third is warm-up: tables grow to the size that a round needs.
fn judge(rounds: &[Usage]) -> Result<()> {
    let third = rounds.len() / 3;
    let [middle, last] = [rounds.len() - 2 * third, rounds.len() - third].map(|from| {
        let part = &rounds[from..from + third];
        // An upload that is under way holds a little more for a moment.
        Usage {
            megabytes: part.iter().map(|usage| usage.megabytes).sum::<f64>() / third as f64,
            descriptors: part.iter().map(|usage| usage.descriptors).min().unwrap_or_default(),
            threads: part.iter().map(|usage| usage.threads).min().unwrap_or_default(),
        }
    });
    let growth = last.megabytes / middle.megabytes;
    println!("\nMemory at rest, last third over middle third: {growth:.3}");
    ensure!(growth <= MOST_GROWTH, "memory grew by more than a factor of {MOST_GROWTH}");
    ensure!(last.descriptors <= middle.descriptors, "descriptors leaked");
    ensure!(last.threads <= middle.threads, "threads leaked");
    Ok(())
}
