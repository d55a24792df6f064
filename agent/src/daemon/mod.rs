//! `whyidle-agent`: the command line, configuration, logs and endpoints around a [`Watch`](crate::Watch).

mod completions;
pub(crate) mod config;
mod control;
mod health;
pub(crate) mod http;
pub mod local;
mod logs;
mod metrics;
mod notify;
pub mod program;
mod release;
mod service;
mod signals;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::config::{Config, Flags};
use crate::doctor;

/// As for a bad flag, so that a service manager can tell that a restart will not help.
const BAD_CONFIG: u8 = 2;

/// Records why this host's GPUs are idle, until SIGTERM.
#[derive(Parser)]
#[command(name = "whyidle-agent", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Flags override the environment, which overrides --config. `whyidle-agent config` lists every setting.
Check a host first: whyidle-agent doctor --out DATA")]
struct Cli {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Check the configuration, and print every setting with where it came from
    Config(Flags),
    /// Check that this host can be recorded, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Make the running agents let go of NVML, for a MIG change, a reset or a driver upgrade
    Release(release::Args),
    /// Make them sample the GPUs again
    Resume(release::Agents),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
    #[command(hide = true, name = program::NVML_SUBCOMMAND)]
    Nvml { library: Option<PathBuf> },
}

pub fn main() -> ExitCode {
    crate::memory::use_one_heap();
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => Config::load(&cli.flags).map_err(Into::into).and_then(service::run),
        Some(Subcommand::Config(flags)) => succeed(print_config(&flags)),
        Some(Subcommand::Doctor(args)) => succeed(doctor::run(&args)),
        Some(Subcommand::Release(args)) => succeed(release::release(&args)),
        Some(Subcommand::Resume(agents)) => succeed(release::resume(&agents)),
        Some(Subcommand::Completions(args)) => {
            succeed(completions::run::<Cli>(&args).map_err(Into::into))
        }
        Some(Subcommand::Nvml { library }) => {
            succeed(crate::serve_nvml(library.as_deref()).map_err(Into::into))
        }
    };
    outcome.unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        if error.is::<config::Error>() { BAD_CONFIG.into() } else { ExitCode::FAILURE }
    })
}

fn succeed(outcome: Result<()>) -> Result<ExitCode> {
    outcome.map(|()| ExitCode::SUCCESS)
}

fn print_config(flags: &Flags) -> Result<()> {
    let config = Config::load(flags)?;
    config.warnings.iter().for_each(|warning| say(warning));
    Ok(print(&config.to_toml())?)
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Unlike `eprintln!`, it survives a closed stderr.
fn say(message: &str) {
    let line = format!("whyidle-agent: {}\n", program::printable(message));
    let _ = io::stderr().write_all(line.as_bytes());
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    #[test]
    fn the_manual_lists_every_key_and_metric() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/agent.md");
        let found = fs::read_to_string(path).unwrap();
        let mut wanted = found.clone();
        let [own, dcgm] = metrics::reference();
        for (name, table) in [("keys", config::reference()), ("metrics", own), ("dcgm", dcgm)] {
            let (before, rest) = wanted.split_once(&format!("<!-- {name} -->\n")).unwrap();
            let (_, after) = rest.split_once("<!-- end -->").unwrap();
            wanted = format!("{before}<!-- {name} -->\n{table}<!-- end -->{after}");
        }
        if env::var_os("UPDATE_DOCS").is_some() {
            return fs::write(path, wanted).unwrap();
        }
        assert!(found == wanted, "docs/agent.md is stale; run this test with UPDATE_DOCS=1");
    }
}
