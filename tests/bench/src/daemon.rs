//! `whyidle-agent` on simulated GPUs, with its default settings.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use whyidle_gpu_sim::{Config, Simulator};
use whyidle_testkit::agent::Agent;

use crate::bench::Bench;

/// A simulated driver, and a folder for DATA. Jobs may run on it with or without an agent.
pub struct Host {
    pub simulator: Simulator,
    folder: TempDir,
}

impl Host {
    pub fn new(bench: &Bench, gpus: u32) -> Result<Self> {
        let (folder, config) = (bench.folder()?, Config { gpus, ..Config::default() });
        Ok(Self { simulator: Simulator::install(&folder.path().join("driver"), &config)?, folder })
    }

    /// The same GPUs, for a second agent with DATA of its own.
    pub fn beside(&self, bench: &Bench) -> Result<Self> {
        Ok(Self { simulator: self.simulator.clone(), folder: bench.folder()? })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// Gives a job one GPU, in the way that `tests/workloads` expects.
    pub fn give<'a>(&self, job: &'a mut Command, gpu: u32) -> &'a mut Command {
        job.env("CUDA", self.simulator.cuda_path()).env("CUDA_VISIBLE_DEVICES", gpu.to_string())
    }

    /// Returns once the agent samples the GPUs. `settings` are its variables.
    ///
    /// It must trace with eBPF, and it leaves the machine's own ports, sockets and services alone.
    pub fn start_agent(&self, bench: &Bench, settings: &[(&str, &str)]) -> Result<Agent> {
        ensure!(nix::unistd::geteuid().is_root(), "tracing needs root");
        let mut command = bench.program("whyidle-agent");
        ensure!(Path::new(command.get_program()).exists(), "{command:?} is not built");
        command.arg("--out").arg(self.data()).args(["--listen", "127.0.0.1:0"]);
        command.arg("--nvml-lib").arg(self.simulator.nvml_path());
        command.envs([("WHYIDLE_TRACE_MODE", "ebpf"), ("WHYIDLE_KUBERNETES_MODE", "off")]);
        command.env("WHYIDLE_DOCKER_SOCKET", self.folder().join("no-docker.sock"));
        command.env("WHYIDLE_MARKS_SOCKET", self.folder().join("marks.sock"));
        command.envs(settings.iter().copied());
        let agent = Agent::spawn(&mut command, &self.folder().join("agent.log"));
        agent.wait_for("whyidle_agent_nvml_state state=\"sampling\"", |is_so| is_so == 1.0);
        Ok(agent)
    }
}

/// An agent that traced too few threads, or dropped evidence, has done less work than it should.
pub fn check_traced(agent: &Agent, least_threads: usize) -> Result<()> {
    let threads = agent.metric("whyidle_agent_traced_threads").unwrap_or(0.0);
    ensure!(threads >= least_threads as f64, "{threads} of {least_threads} threads were traced");
    for loss in ["untraced_threads", "lost_kernel_events", "dropped_flushes", "failed_uploads"] {
        let count = agent.metric(&format!("whyidle_agent_{loss}_total"));
        ensure!(count == Some(0.0), "the agent's count of {loss} is {count:?}:\n{}", agent.log());
    }
    Ok(())
}
