//! The flags, and what every suite is given.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::parts::Part;
use crate::row::{self, Row};
use crate::suites::Suite;

/// Measure whyidle's overhead and speed beside its peers. Run it as root, on a quiet machine.
///
/// Exits with 1 if a suite could not run, and with 2 if a figure misses its target.
#[derive(clap::Parser)]
#[command(name = "cargo xtask bench", args_conflicts_with_subcommands = true)]
pub struct Args {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
    /// How often each arm runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// Use tiny loads, to see that the suites run. No target is judged
    #[arg(long)]
    smoke: bool,
    /// The folder with whyidle, whyidle-agent and whyidle-fleet [default: that of this program]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Keep the made-up inputs here, and use them again [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    inputs: Option<PathBuf>,
    #[command(subcommand)]
    part: Option<Part>,
}

pub struct Bench {
    pub rounds: usize,
    pub is_smoke: bool,
    programs: PathBuf,
    inputs: PathBuf,
    scratch: TempDir,
}

impl Bench {
    /// One of the programs under test, with a cache of its own and no DATA of the user's.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.env("XDG_CACHE_HOME", self.scratch.path().join("cache")).env_remove("WHYIDLE_DATA");
        command
    }

    /// An empty folder on a disk.
    pub fn folder(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch.path())?)
    }

    /// A folder of input, which `fill` makes unless an earlier run has.
    pub fn input(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let path = self.inputs.join(name);
        if !path.exists() {
            eprintln!("  making {name}");
            let draft = TempDir::new_in(&self.inputs)?;
            fill(draft.path()).with_context(|| format!("cannot make {name}"))?;
            std::fs::rename(draft.keep(), &path)?;
        }
        Ok(path)
    }

    /// Measures every arm once a round, starting with another each time, so that drift hits all alike.
    pub fn interleave<A, T, const N: usize>(
        &self,
        arms: [A; N],
        mut measure: impl FnMut(&A) -> Result<T>,
    ) -> Result<[Vec<T>; N]> {
        let mut results = std::array::from_fn(|_| Vec::new());
        for round in 0..self.rounds {
            for arm in (0..N).map(|turn| (round + turn) % N) {
                results[arm].push(measure(&arms[arm])?);
            }
        }
        Ok(results)
    }
}

pub fn main(args: Args) -> Result<ExitCode> {
    if let Some(part) = args.part {
        return part.run().map(|()| ExitCode::SUCCESS);
    }
    let scratch = TempDir::with_prefix_in("whyidle-bench-", "/var/tmp")?;
    let beside = std::env::current_exe()?.with_file_name("");
    let bench = Bench {
        rounds: args.rounds.into(),
        is_smoke: args.smoke,
        programs: std::path::absolute(args.programs.unwrap_or(beside))?,
        inputs: std::path::absolute(args.inputs.unwrap_or_else(|| scratch.path().join("inputs")))?,
        scratch,
    };
    std::fs::create_dir_all(&bench.inputs)
        .with_context(|| format!("cannot make {}", bench.inputs.display()))?;
    println!("{}", row::heading(bench.rounds));
    let (mut has_failed, mut has_missed) = (false, false);
    for suite in if args.suites.is_empty() { Suite::value_variants() } else { &args.suites } {
        eprintln!("{suite}");
        match suite.run(&bench) {
            Ok(rows) => {
                has_missed |= !bench.is_smoke && rows.iter().any(Row::misses);
                println!("\n### {suite}\n\n{}", row::table(&rows, !bench.is_smoke));
            }
            Err(error) => {
                has_failed = true;
                eprintln!("{suite} did not run: {error:#}");
            }
        }
    }
    Ok(ExitCode::from(if has_failed { 1 } else { 2 * u8::from(has_missed) }))
}
