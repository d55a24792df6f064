//! Imports logs of nvidia-smi. Each test puts many into one DATA, since reading a ledger is slow.

mod command;
mod messy;
mod random;
mod real;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

const HEADER: &str = "timestamp, index, name, utilization.gpu [%], memory.used [MiB]";

/// GPU 0 is 80% busy. GPU 1 is 20% busy for 10 s, and then idle. So 0..21 holds 18 busy seconds
/// and 22 idle ones.
fn busy(gpu: u32, second: u32) -> u32 {
    [80, if second < 10 { 20 } else { 0 }][gpu as usize]
}

fn clock(second: u32) -> String {
    format!("{:02}:{:02}:{:02}", 12 + second / 3600, second / 60 % 60, second % 60)
}

/// A line for each of the two GPUs in each second from noon on.
fn rows(seconds: Range<u32>, row: impl Fn(u32, u32) -> String) -> String {
    seconds.flat_map(|second| [0, 1].map(|gpu| row(gpu, second) + "\n")).collect()
}

fn row(gpu: u32, second: u32) -> String {
    let (time, busy) = (clock(second), busy(gpu, second));
    format!("2025/06/13 {time}.00{gpu}, {gpu}, NVIDIA A10G, {busy} %, 900 MiB")
}

fn log(seconds: Range<u32>) -> String {
    format!("{HEADER}\n{}", rows(seconds, row))
}

/// A host's time in the ledger.
#[derive(Debug)]
struct Totals {
    gpus: usize,
    /// Busy, idle and unobserved.
    seconds: [f64; 3],
    first_minute: String,
}

impl Totals {
    #[track_caller]
    fn assert(&self, host: &str, gpus: usize, seconds: [f64; 3]) {
        let is_near = self.seconds.iter().zip(seconds).all(|(a, b)| (a - b).abs() < 0.002);
        assert!(self.gpus == gpus && is_near, "{host}: {self:?}, and not {gpus} with {seconds:?}");
    }
}

/// A folder of logs, whose DATA is `data`, on a machine in Paris.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    fn whyidle(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle"));
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.to_string_lossy().starts_with("WHYIDLE_")) {
            command.env_remove(name);
        }
        command.current_dir(self.0.path()).env("TZ", "Europe/Paris").args(args);
        command
    }

    /// Stderr, then stdout.
    #[track_caller]
    fn import(&self, args: &[&str]) -> String {
        said(self.whyidle(&["import", "--out", "data"]).args(args).output().unwrap(), true)
    }

    #[track_caller]
    fn refusal(&self, args: &[&str]) -> String {
        said(self.whyidle(&["import", "--out", "data"]).args(args).output().unwrap(), false)
    }

    #[track_caller]
    fn sql(&self, query: &str) -> Vec<csv::StringRecord> {
        let mut command = self.whyidle(&["sql", "--data", "data", "--format", "csv", query]);
        let Output { status, stdout, stderr } = command.output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        csv::Reader::from_reader(&stdout[..]).records().map(Result::unwrap).collect()
    }

    /// By `key`, an expression.
    fn ledger_by(&self, key: &str) -> BTreeMap<String, Totals> {
        let rows = self.sql(&format!(
            "SELECT {key}, count(DISTINCT gpu_uuid), sum(if(state = 'busy', gpu_seconds, 0)),
                    sum(if(state = 'idle', gpu_seconds, 0)), sum(if(state = 'unobserved', gpu_seconds, 0)),
                    strftime(min(ts), '%Y-%m-%d %H:%M')
             FROM ledger GROUP BY ALL"
        ));
        let totals = |row: &csv::StringRecord| Totals {
            gpus: row[1].parse().unwrap(),
            seconds: [2, 3, 4].map(|at| row[at].parse().unwrap()),
            first_minute: row[5].into(),
        };
        rows.iter().map(|row| (row[0].into(), totals(row))).collect()
    }

    fn ledger(&self) -> BTreeMap<String, Totals> {
        self.ledger_by("host")
    }
}

#[track_caller]
fn said(Output { status, stdout, stderr }: Output, succeeds: bool) -> String {
    let text = String::from_utf8([stderr, stdout].concat()).unwrap();
    assert!(status.success() == succeeds && !text.contains("panicked"), "{status}: {text}");
    text
}
