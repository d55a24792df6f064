//! `cargo xtask fleet`: one seeded plan of a fleet, written as evidence or as stored ledgers.

mod cast;
mod copies;
mod evidence;
mod inventory;
mod ledgers;
mod plan;
mod replay;
mod seconds;

use std::fs;
use std::io::{IsTerminal, stderr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use tempfile::TempDir;
use whyidle_pipeline::{Caching, Data, Depth, Filter, Shelf, Timestamp};

use crate::copies::Twin;
use crate::plan::{DAY, Planner, at, minute_of};
use crate::replay::{Job, Replay};

/// A minute or two of writing, and as long for each read of it.
const MAX_EVIDENCE_GPU_HOURS: i64 = 200;

/// Make up a fleet's data, for tests and benchmarks
#[derive(Parser)]
#[command(bin_name = "cargo xtask fleet")]
struct Flags {
    /// An empty folder, or an s3://, gs:// or az:// URL
    #[arg(long, value_name = "DATA")]
    out: PathBuf,
    /// How many hosts
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=100_000))]
    hosts: u32,
    /// How many GPUs each host has
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=16))]
    gpus: u32,
    /// How many clusters the hosts are dealt into
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    clusters: u32,
    /// How long it runs, in days
    #[arg(long, value_name = "N", conflicts_with = "minutes", value_parser = value_parser!(i64).range(1..=3660))]
    days: Option<i64>,
    /// The same in minutes
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(i64).range(1..=3660 * DAY))]
    minutes: i64,
    /// When it ends: 2026-03-01 or 2026-03-01T14:30, in UTC unless it has an offset [default: now; with --days, the last midnight]
    #[arg(long, value_name = "TIME", value_parser = parse_minute)]
    until: Option<i64>,
    /// The same seed and flags give the same fleet
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Also write a price file for its GPU models
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Write stored ledgers and no evidence: quick enough for a large fleet
    #[arg(long)]
    compacted: bool,
    /// Plan only this many hosts, and copy them under other names for the rest: far quicker still
    #[arg(long, value_name = "N", requires = "compacted", value_parser = value_parser!(u32).range(1..))]
    distinct: Option<u32>,
    /// Run this one job on every GPU throughout, with all its threads
    #[arg(long, conflicts_with = "compacted")]
    job: Option<Job>,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let now = minute_of(Timestamp::now());
    let until = flags.until.unwrap_or(if flags.days.is_some() { now - now % DAY } else { now });
    let minutes = flags.days.map_or(flags.minutes, |days| days * DAY);
    let gpu_minutes = i64::from(flags.hosts * flags.gpus) * minutes;
    let gpu_hours = gpu_minutes as f64 / 60.0;
    ensure!(until >= minutes, "the fleet would begin before 1970; give a later --until");
    ensure!(flags.clusters <= flags.hosts, "there are more --clusters than --hosts");
    ensure!(
        flags.compacted || gpu_minutes <= MAX_EVIDENCE_GPU_HOURS * 60,
        "evidence of {gpu_hours:.1} GPU-hours would take too long; ask for at most {MAX_EVIDENCE_GPU_HOURS}, or give --compacted"
    );
    let data = Data::parse(&flags.out)?;
    ensure!(is_empty(&data)?, "{data} is not empty; made-up data must not mix with any other");
    if let Some(path) = &flags.prices {
        let written = fs::write(path, cast::price_file());
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let span = until - minutes..until;
    let mut planner = Planner::new(flags.seed, span.clone(), flags.gpus, flags.clusters);
    let distinct = flags.distinct.unwrap_or(flags.hosts).min(flags.hosts);
    let twins = Vec::from_iter((distinct..flags.hosts).map(|number| Twin {
        number,
        origin: planner.origin(number),
        model: planner.origin(number % distinct),
    }));
    let hosts = (0..distinct).map(|index| {
        if stderr().is_terminal() {
            eprint!("host {} of {}\r", index + 1, flags.hosts);
        }
        if flags.job.is_some() { planner.steady_host(index) } else { planner.host(index) }
    });
    let kind = if flags.compacted {
        ledgers::store(&data, hosts).map(|()| "stored ledgers")?
    } else {
        let replay = flags.job.map(Replay::of).transpose()?;
        let write = |host| evidence::write(&data, &host, replay.as_ref());
        hosts.into_iter().try_for_each(write).map(|()| "evidence")?
    };
    if !twins.is_empty() {
        copies::store(&data, &twins)?;
    }
    let [from, to] = [span.start, span.end].map(|minute| at(minute).to_jiff());
    println!("Made up {gpu_hours:.1} GPU-hours from {from} to {to}, as {kind} in {data}");
    Ok(())
}

fn is_empty(data: &Data) -> Result<bool> {
    if !data.is_bucket() {
        fs::create_dir_all(data.folder()).with_context(|| format!("cannot make {data}"))?;
        return Ok(data.folder().read_dir()?.next().is_none());
    }
    let scratch = TempDir::with_prefix("whyidle-")?;
    let shelf = Shelf::open(data, &Caching::default(), scratch.path())?;
    let stock = shelf.list(&Filter::default(), Depth::All, &|_| {})?;
    Ok(stock.days.is_empty() && stock.skipped.is_empty())
}

fn parse_minute(text: &str) -> Result<i64, &'static str> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(in_utc);
    time.map(|time| minute_of(time.into())).ok_or("give a time such as 2026-03-01T14:30")
}
