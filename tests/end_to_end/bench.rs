//! A simulated GPU, loopback servers and a data folder for one test.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use whyidle_gpu_sim::{Config, Simulator};
use whyidle_pipeline::tables;
use whyidle_testkit::skip;

use crate::turn::Turn;

pub const WHYIDLE: &str = env!("CARGO_BIN_EXE_whyidle");
pub const NOBODY: u32 = 65_534;

pub struct Bench {
    pub simulator: Simulator,
    pub data: PathBuf,
    pub server_port: u16,
    decoy_port: u16,
    folder: TempDir,
    turn: Turn,
}

impl Bench {
    /// Has the machine alone, for a test that judges causes.
    pub fn new() -> Self {
        Self::with(&Config::default())
    }

    pub fn with(config: &Config) -> Self {
        Self::during(Turn::alone(), config)
    }

    /// Runs beside other tests, so it must not count on a free core.
    pub fn shared() -> Self {
        Self::shared_with(&Config::default())
    }

    pub fn shared_with(config: &Config) -> Self {
        Self::during(Turn::shared(), config)
    }

    /// Lets other tests have the machine, once every job has ended and only queries are left.
    pub fn share(&self) {
        self.turn.share();
    }

    fn during(turn: Turn, config: &Config) -> Self {
        // On a disk, and within any user's reach.
        let folder = TempDir::with_prefix_in("whyidle-test-", "/var/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self {
            simulator: Simulator::install(&folder.path().join("driver"), config).unwrap(),
            data: folder.path().join("data"),
            server_port: serve(Duration::from_millis(150)),
            decoy_port: serve(Duration::from_millis(1700)),
            folder,
            turn,
        }
    }

    /// `None`, after a skip, without root.
    pub fn traced() -> Option<Self> {
        is_root().then(Self::new)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `whyidle record` with `flags`, up to and including `--`.
    pub fn record(&self, flags: &[&str]) -> Command {
        let mut command = whyidle();
        command.arg("record").arg("--out").arg(&self.data);
        command.arg("--nvml-lib").arg(self.simulator.nvml_path()).args(flags).arg("--");
        self.prepare(&mut command);
        command
    }

    /// Sets what `tests/workloads` reads from the environment.
    pub fn prepare(&self, command: &mut Command) {
        command.env("CUDA", self.simulator.cuda_path()).env("SCRATCH", self.folder.path());
        command
            .env("SERVER", self.server_port.to_string())
            .env("DECOY", self.decoy_port.to_string());
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("SECONDS_TO_RUN", "4");
    }

    /// Records `shapes.py`, and returns what `record` said.
    pub fn record_shape(
        &self,
        python: &Path,
        flags: &[&str],
        shape: &[&str],
        seconds: &str,
    ) -> String {
        let mut command = self.record(flags);
        command.arg(python).arg(workload("shapes.py")).args(shape).env("SECONDS_TO_RUN", seconds);
        stderr(&succeed(&mut command))
    }

    /// The file that the disk workloads read.
    pub fn write_dataset(&self) {
        let mut file = File::create(self.path("dataset.bin")).unwrap();
        file.write_all(&vec![7; 64 << 20]).unwrap();
        file.sync_all().unwrap();
    }

    pub fn read(&self, subcommand: &str) -> Command {
        let mut command = whyidle();
        command.arg(subcommand).arg("--data").arg(&self.data);
        command
    }

    pub fn rows(&self, sql: &str) -> Vec<Value> {
        serde_json::from_slice(&succeed(self.read("sql").args(["--format", "json", sql])).stdout)
            .unwrap()
    }

    pub fn row(&self, sql: &str) -> Value {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql} gave {rows:?}");
        rows.remove(0)
    }

    /// How many rows each evidence table has, by its name.
    pub fn row_counts(&self) -> Value {
        let count = |name| format!("(SELECT count(*) FROM evidence.{name}) AS {name}");
        let counts: Vec<_> = tables::ALL.iter().map(|table| count(table.name)).collect();
        self.row(&format!("SELECT {}", counts.join(", ")))
    }

    /// Cause, resource and share of idle time, largest first.
    pub fn idle_causes(&self) -> Vec<(String, String, f64)> {
        self.idle_causes_where("true")
    }

    /// The same for the rows of `timeline` that meet `condition`.
    pub fn idle_causes_where(&self, condition: &str) -> Vec<(String, String, f64)> {
        let rows = self.rows(&format!(
            "SELECT cause, coalesce(resource, '') AS resource,
                    sum(gpu_seconds) / sum(sum(gpu_seconds)) OVER () AS share
             FROM timeline WHERE state = 'idle' AND {condition} GROUP BY 1, 2 ORDER BY share DESC",
        ));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        rows.iter()
            .map(|row| (text(&row["cause"]), text(&row["resource"]), number(&row["share"])))
            .collect()
    }

    /// Each workload's largest cause of idle time, in the order of their names.
    pub fn top_causes_by_workload(&self) -> Value {
        let query = "SELECT list(cause ORDER BY workload) AS causes FROM (
             SELECT workload, cause FROM ledger WHERE state = 'idle' GROUP BY workload, cause
             QUALIFY row_number() OVER (PARTITION BY workload ORDER BY sum(gpu_seconds) DESC) = 1)";
        self.row(query)["causes"].take()
    }

    /// Checks the ledger against the recording's length, and returns its busy time over the true one.
    pub fn busy_ratio(&self, gpu: u32) -> f64 {
        let row = self.row(&format!(
            "SELECT sum(gpu_seconds) AS total, sum(if(state = 'busy', gpu_seconds, 0)) AS busy,
                    (SELECT epoch(max(end_ts)) - epoch(min(ts)) FROM evidence.recordings) AS length
             FROM ledger WHERE gpu_uuid = '{}'",
            self.simulator.gpu_uuid(gpu)
        ));
        assert!((number(&row["total"]) - number(&row["length"])).abs() < 1e-4, "{row}");
        let intervals = self.simulator.busy_intervals(gpu).unwrap();
        number(&row["busy"]) * 1e6
            / intervals.iter().map(|busy| busy.end - busy.start).sum::<i64>() as f64
    }
}

pub fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        skip("needs root");
    }
    is_root
}

pub fn whyidle() -> Command {
    clean(WHYIDLE)
}

/// A command that the test's own surroundings do not steer.
pub fn clean(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("WHYIDLE_KUBERNETES_MODE", "off").env("WHYIDLE_MARKS_SOCKET", "off");
    for name in
        ["SUDO_UID", "WHYIDLE_DATA", "WHYIDLE_HOST", "WHYIDLE_CLUSTER", "CUDA_VISIBLE_DEVICES"]
    {
        command.env_remove(name);
    }
    // Not this machine's own engine, nor other tests' jobs.
    command.envs([("WHYIDLE_DOCKER_ENABLED", "false"), ("WHYIDLE_SLURM_ENABLED", "false")]);
    command.env_remove("SLURM_JOB_ID").env_remove("SLURM_JOBID").stdin(Stdio::null());
    command
}

pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads").join(name)
}

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, stderr(&output));
    output
}

/// The message of a command that must fail cleanly, with nothing that looks like an answer.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(
        (output.status.code(), stdout(&output).as_str()),
        (Some(1), ""),
        "{}",
        stderr(&output)
    );
    assert_eq!(stderr(&output).matches("whyidle: ").count(), 1, "{}", stderr(&output));
    stderr(&output)
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// A loopback server that answers each byte after `latency`. It ends with the test process.
pub fn serve(latency: Duration) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = move |mut client: TcpStream| -> std::io::Result<()> {
        loop {
            client.read_exact(&mut [0])?;
            thread::sleep(latency);
            client.write_all(b"!")?;
        }
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || answer(client));
        }
    });
    port
}
