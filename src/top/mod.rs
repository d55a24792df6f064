//! `whyidle top`.

mod details;
mod feed;
mod json;
mod live;
#[cfg(target_os = "linux")]
mod local;
mod reading;
mod screen;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use self::feed::{Feed, News};
use self::reading::{Reading, Sort};
use self::screen::Screen;
use crate::render::TableOrJson;
use crate::render::text::{paragraphs, printable};
use crate::say;
use crate::selection::runs::Chosen;
use crate::selection::{Selection, optional_data};

/// How often the main thread looks for a signal, and at the clock.
const TICK: Duration = Duration::from_millis(200);
/// A run that was last seen earlier may lie before the end of DATA that is followed.
const RUN_IS_OVER: SignedDuration = SignedDuration::from_mins(1);

#[derive(clap::Args)]
#[command(
    mut_arg("data", optional_data),
    after_help = "\
Without --data it follows this host's agent. If none runs, it watches the GPUs itself, and keeps nothing.

Examples:
  sudo whyidle top --prices prices.csv
  whyidle top --data run1                      while `whyidle record --out run1` runs
  whyidle top --once --format json"
)]
pub struct Args {
    /// Print the table once, as it does when stdout is no terminal
    #[arg(long)]
    once: bool,
    /// How to print it; json implies --once
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
    /// The order of the GPUs
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// The pause between refreshes [default: 3, or 60 for a bucket]
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval, allow_negative_numbers = true)]
    interval: Option<Duration>,
    /// Watch the GPUs through this libnvidia-ml.so.1, whether or not an agent runs
    #[arg(long, value_name = "FILE")]
    nvml_lib: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok();
    let seconds = seconds.filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0 to 86400")
}

impl Args {
    /// What only all of DATA can tell is settled now, since the refreshes read a copy of its end.
    fn settled(&self) -> Result<Selection> {
        let data = self.selection.data.as_os_str();
        if data.is_empty() || self.nvml_lib.is_some() {
            ensure!(
                data.is_empty() || std::env::var_os("WHYIDLE_DATA").is_some_and(|it| it == data),
                "--nvml-lib watches this host's GPUs, and --data reads a recording; give one of them"
            );
            return Ok(Selection { data: PathBuf::new(), ..self.selection.clone() });
        }
        let (selection, now) = (self.selection.settled()?, Timestamp::now());
        if selection.run.is_none() {
            return Ok(selection);
        }
        let (mut selection, session) = Chosen::open(&selection)?.on_gpu()?;
        let end = session.recorded_period()?[1].to_jiff();
        if now.duration_since(end) > RUN_IS_OVER {
            selection.until = Some(end.to_string());
        }
        Ok(selection)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (zone, selection) = (args.selection.time_zone()?, args.settled()?);
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
    }
    let is_stopped = || signal.load(Ordering::Relaxed) != 0;
    let is_live = !args.once
        && matches!(args.format, TableOrJson::Table)
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let (sender, news) = mpsc::channel();
    let feed = Feed::start(args, selection, is_live, sender.clone())?;
    let outcome = if is_live {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        live::run(Screen::new(args.sort, zone, has_colour), (sender, &news), &is_stopped)
    } else {
        loop {
            match news.recv_timeout(TICK) {
                _ if is_stopped() => break Ok(()),
                Ok(News::Reading(reading)) => break print(reading, args, &zone),
                Ok(News::Failed(problem)) => bail!(problem),
                _ => {}
            }
        }
    };
    // Its temporary folders go first.
    drop(feed);
    if is_stopped() {
        signal_hook::low_level::emulate_default_handler(signal.load(Ordering::Relaxed) as i32)?;
    }
    outcome
}

fn print(mut reading: Reading, args: &Args, zone: &TimeZone) -> Result<()> {
    reading.moments.warnings.iter().for_each(|warning| say(warning));
    reading.sort(args.sort, false);
    let text = match args.format {
        TableOrJson::Json => json::document(&reading, zone)?,
        TableOrJson::Table => {
            let now = Timestamp::now();
            let heading = reading.heading(now, zone);
            let heading = heading.iter().map(|line| printable(line).into()).collect();
            paragraphs(&[heading, table::plain(&reading, now), details::worst(&reading, now)])
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
