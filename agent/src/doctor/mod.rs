//! `doctor`: whether this host can be recorded, and how to mend what stands in the way.

mod host;
mod kubernetes;
mod servers;
mod storage;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::daemon::config::{Config, Flags};
use crate::daemon::program::{self, printable};

const PATIENCE: Duration = Duration::from_secs(45);
const SCREEN_WIDTH: usize = 100;
const MARGIN: usize = 24;

#[derive(clap::Args)]
#[command(after_help = "\
Run it as the agent runs: the same user, flags and environment.
It fails only where nothing useful could be recorded or stored.")]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Skipped,
    Ok,
    /// The evidence would be poorer.
    Warn,
    /// There would be none.
    Fail,
}

#[derive(Serialize)]
struct Finding {
    status: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(detail: impl Into<String>) -> Self {
        Self { status: Verdict::Ok, detail: detail.into(), fix: None }
    }

    fn new(status: Verdict, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), fix: Some(fix.into()) }
    }

    /// The product's errors read "cause; fix". `fix` is for one that gives none.
    fn from_error(status: Verdict, error: &str, fix: &str) -> Self {
        let (cause, fix) = error.rsplit_once("; ").unwrap_or((error, fix));
        Self::new(status, cause, fix)
    }
}

/// Its name, the verdict if it never ends, and the check.
type Check = (&'static str, Verdict, fn(&Config) -> Finding);

const CHECKS: [Check; 11] = [
    ("kernel", Verdict::Warn, host::kernel),
    ("btf", Verdict::Warn, host::btf),
    ("capabilities", Verdict::Warn, host::capabilities),
    ("bpf", Verdict::Warn, host::bpf),
    ("pid_namespace", Verdict::Warn, host::pid_namespace),
    ("nvml", Verdict::Fail, host::nvml),
    ("dcgm", Verdict::Warn, host::dcgm),
    ("kubernetes", Verdict::Warn, kubernetes::servers),
    ("scrape", Verdict::Warn, servers::targets),
    ("spool", Verdict::Fail, storage::spool),
    ("data", Verdict::Fail, storage::data),
];

#[derive(Serialize)]
struct Named {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Report<'a> {
    status: Verdict,
    checks: Vec<Named>,
    warnings: &'a [String],
}

pub fn run(args: &Args) -> Result<()> {
    let config = Arc::new(Config::load(&args.flags)?);
    program::raise_descriptor_limit();
    let checks = examine(&config);
    let status = checks.iter().map(|named| named.finding.status).fold(Verdict::Ok, Verdict::max);
    let report = Report { status, checks, warnings: &config.warnings };
    crate::daemon::print(&match args.format {
        Format::Table => screen(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    let failed = report.checks.iter().filter(|named| named.finding.status == Verdict::Fail);
    let failed: Vec<_> = failed.map(|named| named.check).collect();
    ensure!(failed.is_empty(), "failed checks: {}", failed.join(", "));
    Ok(())
}

/// All at once, each in a thread that is left behind if a disk or a driver holds it.
fn examine(config: &Arc<Config>) -> Vec<Named> {
    let deadline = Instant::now() + PATIENCE;
    let started = CHECKS.map(|(name, if_stuck, check)| {
        let ((report, finding), config) = (mpsc::channel(), Arc::clone(config));
        let _ = thread::Builder::new().spawn(move || drop(report.send(check(&config))));
        (name, if_stuck, finding)
    });
    let finished = started.map(|(check, if_stuck, finding)| {
        let finding = finding.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let fix = "look in `dmesg` for a hung disk, mount or driver";
        let stuck = |_| Finding::new(if_stuck, "the check did not finish", fix);
        Named { check, finding: finding.unwrap_or_else(stuck) }
    });
    finished.into()
}

fn screen(report: &Report) -> String {
    let verdict = match report.status {
        Verdict::Fail => "This host cannot be recorded until the checks marked FAIL are fixed.",
        Verdict::Warn => "This host can be recorded, with the limits marked WARN.",
        _ => "This host can be recorded.",
    };
    let mut text = format!("{verdict}\n\n");
    for Named { check, finding } in &report.checks {
        let mark = match finding.status {
            Verdict::Skipped => "skipped",
            Verdict::Ok => "ok",
            Verdict::Warn => "WARN",
            Verdict::Fail => "FAIL",
        };
        text += &paragraph(&format!("{mark:9}{check}"), &finding.detail);
        text.extend(finding.fix.iter().map(|fix| paragraph("", &format!("Fix: {fix}"))));
    }
    text.extend(report.warnings.iter().map(|warning| format!("\n{}\n", printable(warning))));
    text
}

fn paragraph(heading: &str, prose: &str) -> String {
    let mut lines = vec![format!("{heading:0$}", MARGIN - 1)];
    for word in printable(prose).split(' ') {
        let is_full =
            |line: &String| line.len() >= MARGIN && line.len() + word.len() >= SCREEN_WIDTH;
        if lines.last().is_some_and(is_full) {
            lines.push(" ".repeat(MARGIN - 1));
        }
        lines.last_mut().into_iter().for_each(|line| *line += &format!(" {word}"));
    }
    lines.join("\n") + "\n"
}
