//! The product, through its command line.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::mix::Mix;
use crate::process::drop_capabilities;

/// How a scenario is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// As root
    Ebpf,
    /// As root, with --cuda-probes; unless asked for, only for overlapped scenarios
    Probes,
    /// Without privilege
    Proc,
}

impl Mode {
    /// What the product must give as its `source`.
    pub(crate) fn source(self) -> &'static str {
        if self == Mode::Proc { "proc" } else { "ebpf" }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(if *self == Mode::Probes { "probes" } else { self.source() })
    }
}

/// A `whyidle` binary.
pub struct Product(pub PathBuf);

/// A row of the view `timeline`.
#[derive(Deserialize)]
pub(crate) struct Second {
    pub ts_us: i64,
    pub gpu_uuid: String,
    pub cause: String,
    pub confidence: Option<String>,
    pub source: Option<String>,
    pub gpu_seconds: f64,
}

impl Product {
    /// `whyidle record`, up to and including `--`.
    pub(crate) fn record(
        &self,
        mode: Mode,
        data: &Path,
        nvml: &Path,
        scraped_port: Option<u16>,
    ) -> Command {
        let mut command = self.command();
        command.args(["record", "--quiet", "--out"]).arg(data).arg("--nvml-lib").arg(nvml);
        match mode {
            Mode::Probes => _ = command.arg("--cuda-probes"),
            Mode::Proc if nix::unistd::geteuid().is_root() => drop_capabilities(&mut command),
            _ => {}
        }
        command.args(scraped_port.map(|port| format!("--scrape={port}"))).arg("--");
        command
    }

    /// All time that is not busy: `unobserved` is a wrong answer too.
    pub(crate) fn idle_seconds(&self, data: &Path) -> Result<Vec<Second>> {
        let query = "SELECT epoch_us(ts) AS ts_us, gpu_uuid, cause, confidence, source, gpu_seconds
                     FROM timeline WHERE state <> 'busy'";
        self.rows(data, query)
    }

    /// The plain method: the time of all the job's threads, summed by state.
    pub(crate) fn plain(&self, data: &Path, gpu_uuid: &str, window_us: &Range<i64>) -> Result<Mix> {
        #[derive(Deserialize)]
        struct Row {
            state: String,
            seconds: f64,
        }
        let Range { start, end } = window_us;
        let scope = format!(
            "WITH scope AS (SELECT '{gpu_uuid}' AS gpu_uuid, {start} AS start_us, {end} AS end_us),"
        );
        let rows: Vec<Row> = self.rows(data, &(scope + include_str!("plain.sql")))?;
        Ok(rows.iter().map(|row| (plain_cause(&row.state), row.seconds)).collect())
    }

    fn rows<Row: DeserializeOwned>(&self, data: &Path, query: &str) -> Result<Vec<Row>> {
        let mut command = self.command();
        command.args(["sql", "--format", "json", "--data"]).arg(data).arg(query);
        let output =
            command.output().with_context(|| format!("cannot run {}", self.0.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        serde_json::from_slice(&output.stdout).context("cannot read what `whyidle sql` printed")
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        for name in ["SUDO_UID", "WHYIDLE_HOST", "WHYIDLE_CLUSTER", "CUDA_VISIBLE_DEVICES"] {
            command.env_remove(name);
        }
        command
    }
}

fn plain_cause(state: &str) -> &'static str {
    match state {
        "running" => "cpu",
        "runnable" => "cpu_contention",
        "throttled" => "cpu_throttled",
        "timer" => "sleep",
        "gil" => "gil",
        "futex" | "pipe" | "unix_socket" | "file_lock" | "child" | "child_poll" => "lock",
        "outbound_socket" => "network",
        "inbound_socket" | "epoll" | "terminal" => "no_demand",
        "file" | "async_io" => "storage",
        "gpu_device" => "driver",
        "memory" => "memory_pressure",
        _ => "unknown",
    }
}
