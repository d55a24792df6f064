//! `whyidle demo`: records real programs, each with a planted bottleneck, on a simulated GPU.

mod cuda;
mod jobs;
mod server;

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use whyidle_agent::User;
use whyidle_gpu_sim::{Config, Simulator};

use self::jobs::Bottleneck;
pub use self::jobs::Role;
use crate::render::text::shell_word;
use crate::selection::Selection;
use crate::{render, report, say};

pub const JOB_SUBCOMMAND: &str = "internal-demo-job";
const EXAMPLE_PRICE: &str = "3.67";

#[derive(clap::Args)]
pub struct Args {
    /// The folder to keep the recordings in [default: a new temporary one]
    #[arg(long, value_name = "DATA")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    // `/tmp` is often in memory, where a disk cannot be slow.
    let scratch = TempDir::with_prefix_in("whyidle-", "/var/tmp")
        .or_else(|_| TempDir::with_prefix("whyidle-"));
    let scratch = scratch.context("cannot make a temporary folder; set TMPDIR")?;
    let simulator = Simulator::install(scratch.path(), &Config::default())?;
    let data = match &args.out {
        Some(folder) => folder.clone(),
        None => new_data_folder().context("cannot make a temporary folder; give --out")?,
    };
    // Fails now, where `record` would only warn.
    whyidle_pipeline::Writer::open(&whyidle_pipeline::Data::parse(&data)?, "demo")?.finish()?;
    let server =
        server::start().context("cannot start the demo's server on the loopback interface")?;
    let program = std::env::current_exe()?;

    say(&format!(
        "the GPU is simulated, at an example price of {EXAMPLE_PRICE} an hour; the programs and the tracing are real"
    ));
    let mut told = HashSet::new();
    for (number, bottleneck) in (1..).zip(Bottleneck::ALL) {
        say(&format!(
            "recording job {number} of {}, {}",
            Bottleneck::ALL.len(),
            bottleneck.story()
        ));
        let mut record = Command::new(&program);
        record.args(["record", "--quiet", "--price", EXAMPLE_PRICE, "--out"]).arg(&data);
        record.arg("--nvml-lib").arg(simulator.nvml_path());
        record.arg(format!("--label=workload={}", bottleneck.workload()));
        record.arg("--").arg(&program).args([JOB_SUBCOMMAND, "train", bottleneck.workload()]);
        record.arg(server.to_string()).arg(scratch.path()).arg(simulator.cuda_path());
        // The person behind sudo may be unable to reach this program's file.
        let output = record.env_remove("SUDO_UID").env_remove("CUDA_VISIBLE_DEVICES").output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the demo's job failed ({}): {said}", output.status);
        // Such as that it fell back on /proc, which every job's recorder says.
        for line in said.lines().filter(|line| told.insert(line.to_string())) {
            say(line.trim_start_matches("whyidle: "));
        }
    }
    if let Some(user) = User::behind_sudo().filter(|_| args.out.is_none()) {
        give(&data, user.ids())?;
    }
    show(&Selection { data, ..Selection::default() }, &program)
}

fn show(selection: &Selection, program: &Path) -> Result<()> {
    let found = selection.open()?.report()?;
    let screen = render::report::screen(
        &found,
        &jiff::tz::TimeZone::UTC,
        &report::next_command(&found, selection),
    );
    write!(io::stdout(), "\n{screen}")?;
    found.warnings.iter().for_each(|warning| say(warning));
    if !nix::unistd::geteuid().is_root() && !found.warnings.is_empty() {
        say(&format!(
            "for exact causes, run: sudo {} demo",
            shell_word(&program.to_string_lossy())
        ));
    }
    Ok(())
}

fn new_data_folder() -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    Ok(builder.prefix("whyidle-demo-").permissions(Permissions::from_mode(0o755)).tempdir()?.keep())
}

/// Contents first: once a folder is theirs, they could swap what is in it.
fn give(path: &Path, (uid, gid): (u32, u32)) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        for entry in fs::read_dir(path)? {
            give(&entry?.path(), (uid, gid))?;
        }
    }
    lchown(path, Some(uid), Some(gid))
}
