//! `whyidle mark`. A script must run the same with an agent and without one.

#[cfg(target_os = "linux")]
mod send;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{self, Command};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

#[cfg(target_os = "linux")]
use self::send::send;
use crate::say;

const MAX_NAME_BYTES: usize = 128;

#[derive(clap::Args)]
#[command(after_help = "\
  whyidle mark loading                   the job's state, until the next one
  whyidle mark --end                     no state
  whyidle mark --moment first_token      a moment; `request` is the other that `whyidle job` knows
  whyidle mark fetching -- aws s3 sync . .    a state for as long as the command runs

It marks the job that it is run in, under `whyidle record` or whyidle-agent. WHYIDLE_MARKS_SOCKET
names the agent's socket (default: /run/whyidle/marks.sock), or is `off`. Read marks with `whyidle marks`.")]
pub struct Args {
    /// Any text of up to 128 bytes, such as loading, batching or waiting_for_io
    #[arg(required_unless_present = "end", value_parser = parse_name)]
    name: Option<String>,
    /// End the state that is set
    #[arg(long, conflicts_with_all = ["name", "moment", "command"])]
    end: bool,
    /// Mark this moment, and leave the state as it is
    #[arg(long, conflicts_with = "command")]
    moment: bool,
    /// Fail, and run no COMMAND, if no agent takes the mark
    #[arg(long)]
    strict: bool,
    /// Say nothing if no agent takes it
    #[arg(long, conflicts_with = "strict")]
    quiet: bool,
    /// Run this in the state NAME, and exit as it does
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn parse_name(text: &str) -> Result<String, String> {
    let is_fit = !text.trim().is_empty() && text.len() <= MAX_NAME_BYTES;
    (is_fit && !text.contains(char::is_control))
        .then(|| text.trim().into())
        .ok_or(format!("a name has 1 to {MAX_NAME_BYTES} bytes, and no control characters"))
}

pub fn run(args: &Args) -> Result<()> {
    let verb = match (args.moment, args.command.is_empty()) {
        (true, _) => "moment",
        (_, true) => "state",
        _ => "until_exit",
    };
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let line = format!("{verb} {time} {}", args.name.as_deref().unwrap_or_default());
    match send(&line, args.strict) {
        Err(error) if args.strict => return Err(error),
        Err(error) if !args.quiet => say(&format!("nothing is marked: {error:#}")),
        _ => {}
    }
    let Some((program, arguments)) = args.command.split_first() else { return Ok(()) };
    let error = turn_into(Command::new(program).args(arguments));
    say(&format!("cannot run {}: {error}", program.display()));
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// The command takes over this process, and so its signals, its exit and its mark.
#[cfg(unix)]
fn turn_into(command: &mut Command) -> std::io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(not(unix))]
fn turn_into(command: &mut Command) -> std::io::Error {
    match command.status() {
        Ok(status) => process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

#[cfg(not(target_os = "linux"))]
fn send(_line: &str, _is_strict: bool) -> Result<()> {
    anyhow::bail!("the agent runs only on Linux")
}
