//! Imports the logs of `nvidia-smi --query-gpu` and `nvidia-smi dmon`, and of scripts around them.
//!
//! A log is read whole before anything is stored: `reader` makes rows of its lines, `collector`
//! finds their GPUs, `sorter` puts them in order, and `spans` makes intervals of them.

mod clock;
mod collector;
mod days;
mod fields;
mod gpus;
mod header;
mod layout;
mod lines;
mod notes;
mod prefixes;
mod reader;
mod rounds;
mod sorter;
mod spans;
mod stamp;
mod storing;

use std::convert::Infallible;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use self::clock::{Notation, cycle_start, date_in};
use self::fields::Field;
use self::header::Header;
use self::reader::{Guesses, Reader};
use self::stamp::{DAY_US, DateOrder, HOUR_US, SECOND_US};
use self::storing::Shift;
use super::input::Input;
use super::store::{Store, Stored};
use crate::render::text::{count, duration, shortened};
use crate::say;
use crate::selection::parse_time;

#[derive(clap::Args)]
#[group(id = "logs")]
#[command(next_help_heading = "What a log may lack")]
pub struct Args {
    /// The columns of a log without a header, as given to --query-gpu; - for one to ignore
    #[arg(long, value_name = "NAMES", value_delimiter = ',', allow_hyphen_values = true, value_parser = trimmed)]
    columns: Vec<String>,
    /// When a log without dates began, such as '2026-03-01 14:30'
    #[arg(long, value_name = "TIME")]
    start: Option<String>,
    /// From one sample to the next in a log without times, such as 5s or 100ms [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval)]
    interval: Option<i64>,
    /// How many GPUs take turns in a log without an index [default: as its rows show]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=64))]
    gpus: Option<u8>,
    /// How to read a date such as 01/02/2026 [default: as the log's dates show]
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
}

/// People paste a header, which has a space after each comma.
fn trimmed(name: &str) -> Result<String, Infallible> {
    Ok(name.trim().into())
}

/// In microseconds. A bare number is seconds, as for dmon's `-d`.
fn parse_interval(text: &str) -> Result<i64, &'static str> {
    let span = text.parse().or_else(|_| format!("{text}s").parse::<SignedDuration>());
    let us =
        span.ok().map(|span| span.as_micros()).filter(|us| (1000..=HOUR_US.into()).contains(us));
    us.map(|us| us as i64).ok_or("an interval is from 1ms to 1h, such as 5s")
}

pub struct Settings<'a> {
    args: &'a Args,
    host: Option<&'a str>,
    zone: &'a TimeZone,
    is_zone_given: bool,
    start_us: Option<i64>,
}

impl<'a> Settings<'a> {
    pub fn new(all: &'a super::Args, zone: &'a TimeZone) -> Result<Self> {
        let args = &all.logs;
        ensure!(
            args.columns.is_empty() || Header::new(args.columns.clone(), b',', 0).has(Field::Busy),
            "--columns names no utilization; call that column utilization.gpu"
        );
        let start = args.start.as_deref().map(|text| parse_time(text, zone, Timestamp::now()));
        let start_us = start.transpose().context("--start")?.map(Timestamp::as_microsecond);
        ensure!(
            start_us.is_none_or(|us| (946_000_000..4_102_444_800).contains(&(us / SECOND_US))),
            "--start must be in this century"
        );
        Ok(Self {
            args,
            host: all.host.as_deref(),
            zone,
            is_zone_given: all.tz.is_some(),
            start_us,
        })
    }

    fn show(&self, us: i64) -> String {
        let time = whyidle_pipeline::Timestamp(us).to_jiff();
        time.to_zoned_datetime(self.zone.clone()).strftime("%F %T").to_string()
    }
}

/// A file that a folder of logs may well hold.
#[derive(Debug)]
pub enum NotALog {
    Empty,
    OnlyHeader,
    Packed,
    OfProcesses,
    Summary,
    WrappedAnswer,
    /// With the names in its header.
    OfOtherFields(String),
    Other,
}

impl fmt::Display for NotALog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Empty => "it is empty",
            Self::OnlyHeader => "it has a header and no rows",
            Self::Packed => {
                "it is an archive or a workbook; unpack it, or save it as CSV. Only gzip is read \
                 as it is"
            }
            Self::OfProcesses => {
                "it is the output of `nvidia-smi pmon`, which does not say how busy a GPU was; log \
                 with `nvidia-smi dmon -o DT`"
            }
            Self::Summary => {
                "it looks like a summary of logs; name the file itself to import it all the same"
            }
            Self::WrappedAnswer => "it has text before Prometheus's answer; keep only the JSON",
            Self::OfOtherFields(names) => {
                return write!(
                    out,
                    "no column of \"{names}\" holds a GPU's utilization. Log utilization.gpu, or \
                     dmon's -s u; or name the columns with --columns"
                );
            }
            Self::Other => {
                "it is not the output of `nvidia-smi --query-gpu=... --format=csv` or `nvidia-smi \
                 dmon`, nor Prometheus's answer to a range query"
            }
        })
    }
}

impl std::error::Error for NotALog {}

/// Stores one log, and says on stderr how it was read.
pub fn import(input: &Input, settings: &Settings, store: &Store) -> Result<Vec<Stored>> {
    let mut reader = read(input, settings)?;
    ensure!(!(input.is_from_folder && is_summary(&reader)), NotALog::Summary);
    let Some(extent_us) = reader.collector.extent_us else {
        bail!("it has no row that can be read{}", reader.collector.notes.skips());
    };
    let shift = place_in_time(&mut reader, extent_us, input, settings)?;
    let Reader { mut collector, format, .. } = reader;
    if let (gpus @ 1.., None) = (collector.ordered_gpus, settings.args.gpus) {
        collector.notes.assume(match gpus {
            1 => "with no index, the rows are those of 1 GPU (--gpus)".into(),
            _ => format!("with no index, the rows are those of {gpus} GPUs, by row order (--gpus)"),
        });
        collector.notes.warnings.extend(collector.doubt.map(|why| format!("{why}; give --gpus")));
    }
    if collector.is_mixed() {
        let warning = "the utilization swings from row to row, as where two hosts write to one \
                       file; if they did, their GPUs are read as one host's";
        collector.notes.warnings.push(warning.into());
    }
    let stored = storing::store(&mut collector, shift, input, settings, store)?;
    let (rows, notes) = (count(collector.rows, "sample"), &collector.notes);
    let skipped = match notes.skipped() {
        0 => String::new(),
        skipped => format!(", {} skipped", count(skipped, "row")),
    };
    say(&format!("{}: {format}, {rows}{skipped}{}", input.name, notes.all()));
    Ok(stored)
}

/// Whether a table that has a column such as `mean_util` is too broken or too sparse for a log.
fn is_summary(Reader { is_loose, notation, collector, .. }: &Reader) -> bool {
    let (first_us, last_us) = collector.extent_us.unwrap_or_default();
    let is_sparse = (last_us - first_us) / DAY_US > collector.rows as i64;
    let is_broken = collector.notes.skipped() * 4 > collector.rows;
    *is_loose && (is_sparse || is_broken || *notation == Notation::Absent)
}

/// Reads the log, and again if its end has shown a guess to be wrong.
fn read<'a>(input: &Input, settings: &'a Settings) -> Result<Reader<'a>> {
    let given = settings.args.date_order;
    let mut reader =
        Reader::read(input.open()?, settings, Guesses { date_order: given, is_ratio: false })?;
    let [dmy, mdy] = reader.clock.votes;
    let voted = (dmy != mdy).then_some(if dmy > mdy { DateOrder::Dmy } else { DateOrder::Mdy });
    let date_order = given.or(voted).or(reader.clock.order);
    let is_ratio = reader.has_fractions && !reader.has_percents;
    if is_ratio || date_order != reader.clock.order {
        drop(reader);
        reader = Reader::read(input.open()?, settings, Guesses { date_order, is_ratio })?;
    }
    let notes = &mut reader.collector.notes;
    if is_ratio {
        notes.assume("the utilization, which is never over 1, is a share and no percentage".into());
    }
    if let (Some(order), None) = (date_order, given) {
        let first = if order == DateOrder::Dmy { "day" } else { "month" };
        notes.assume(format!("dates begin with the {first} (--date-order)"));
    }
    Ok(reader)
}

fn place_in_time(
    Reader { clock, collector, notation, unread_time, .. }: &mut Reader,
    (first_us, last_us): (i64, i64),
    input: &Input,
    settings: &Settings,
) -> Result<Shift> {
    let (notes, zone) = (&mut collector.notes, settings.zone);
    let zone_name = zone.iana_name().unwrap_or("as this machine has it");
    let is_local = clock.has_used_zone || !notation.has_dates();
    if is_local && !settings.is_zone_given {
        notes.assume(format!("times are in the local time zone, {zone_name} (--tz)"));
    }
    if clock.impossible_rows > 0 {
        let rows = count(clock.impossible_rows, "row");
        notes.assume(format!(
            "the zone is right, though {zone_name} skips the time of {rows} (--tz)"
        ));
    }
    if clock.repeated_rows > 0 {
        notes.assume("the hour that repeats is the end of daylight saving time".into());
    }

    let changed_us = Timestamp::try_from(input.modified)?.as_microsecond();
    let shift_us = match (*notation, settings.start_us) {
        (notation, start_us) if notation.has_dates() => {
            if start_us.is_some() {
                notes.assume("the log's own times hold, and not --start".into());
            }
            return Ok(Shift::Known(0));
        }
        (Notation::Cyclic { period_us }, Some(us)) => {
            return Ok(Shift::Known(cycle_start(us, period_us, zone)));
        }
        (_, Some(start_us)) => {
            if *notation == Notation::Absent && settings.args.interval.is_none() {
                notes.assume("with no times, the samples are 1 s apart (--interval)".into());
            }
            return Ok(Shift::Known(start_us - first_us));
        }
        (Notation::Absent, None) if let Some(cell) = unread_time => bail!(
            "its times, such as \"{}\", cannot be read; make them such as 2026-03-01 14:30:00",
            shortened(cell, 60)
        ),
        (Notation::Absent, None) => bail!(
            "it has no times that can be read; say when it began with --start, and its --interval \
             unless that was 1s.\nIf it ended when the file was last changed, its {} began at \
             --start '{}'",
            duration((last_us + collector.tick_us.unwrap_or_default()) as f64 / 1e6),
            settings.show(changed_us - last_us)
        ),
        (Notation::Cyclic { period_us }, None) => {
            if let (DAY_US, Some(noon_us)) = (period_us, date_in(&input.name, zone)) {
                let day = &settings.show(noon_us)[..10];
                notes.assume(format!(
                    "with no dates, it began on {day}, as its name says (--start)"
                ));
                return Ok(Shift::Known(cycle_start(noon_us, period_us, zone)));
            }
            cycle_start(changed_us + SECOND_US - last_us, period_us, zone)
        }
        (_, None) => changed_us - last_us,
    };
    Ok(Shift::Guessed(shift_us))
}
