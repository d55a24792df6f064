//! `whyidle advise`. It reads and advises; it changes nothing.

mod actions;
mod schedule;
mod screen;
mod settings;
mod verdict;
pub mod words;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::advice::{Advice, Options};

use crate::render::TableOrJson;
use crate::render::text::iso_time;
use crate::say;
use crate::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "\
Savings are what the recorded time would have cost less, had a whole node been given back whenever it could.

Example:
  whyidle advise --data s3://bucket/gpus --since 14d --tz Europe/Paris --prices prices.csv")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How long a workload or node is idle before it is scaled away, such as 90s, 5m or 1h [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = parse_cool_down, allow_hyphen_values = true)]
    cool_down: Option<Duration>,
    /// How long every workload takes to start [default: as measured, else 3m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    cold_start: Option<Duration>,
    /// How long a new node is paid for before a workload can start on it [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    node_start: Option<Duration>,
    /// How long a workload must have been observed before it is packed or sliced [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    min_observed: Option<Duration>,
    /// A workload, or NAMESPACE/WORKLOAD, that is kept warm on purpose: it gets a cost line and no advice. Can be repeated
    #[arg(long, value_name = "WORKLOAD")]
    warm_pool: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

#[derive(Serialize)]
struct Json<'a> {
    start: String,
    end: String,
    time_zone: &'a str,
    currency: Option<String>,
    node_start_seconds: u64,
    min_observed_seconds: u64,
    #[serde(flatten)]
    advice: &'a Advice,
    actions: &'a [actions::Action],
}

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.cool_down = self.cool_down.unwrap_or(options.cool_down);
        options.cold_start = self.cold_start;
        options.node_start = self.node_start.unwrap_or(options.node_start);
        options.min_observed = self.min_observed.unwrap_or(options.min_observed);
        options.warm_pools.clone_from(&self.warm_pool);
        options
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (selection, options) = (&args.selection, args.options());
    let (session, zone) = (selection.open()?, selection.time_zone()?);
    let mut advice = session.advise(&options)?;
    if (selection.host.is_some() || selection.run.is_some()) && !advice.scale_to_zero.is_empty() {
        let warning = "--host and --run hide a workload's other replicas, which may have been busy";
        advice.warnings.push(warning.into());
    }
    let cost = selection.bill_cost.as_deref().unwrap_or_default().trim();
    if session.has_bill() && cost.eq_ignore_ascii_case("effective") {
        let warning =
            "--bill-cost effective includes commitments, which stopping a node does not save";
        advice.warnings.push(warning.into());
    }
    advice.warnings.iter().for_each(|warning| say(warning));
    let (time_zone, currency) = (zone.iana_name().unwrap_or("UTC"), session.currency());
    let actions = actions::all(&advice, &options, time_zone);
    let text = match args.format {
        TableOrJson::Table => {
            let screen =
                screen::Screen { advice: &advice, options: &options, zone: &zone, currency };
            screen.text(&actions, &selection.flags())
        }
        TableOrJson::Json => {
            let time = |us| iso_time(Timestamp(us).to_jiff(), &zone);
            let json = Json {
                start: time(advice.totals.start_us),
                end: time(advice.totals.end_us),
                time_zone,
                currency,
                node_start_seconds: options.node_start.as_secs(),
                min_observed_seconds: options.min_observed.as_secs(),
                advice: &advice,
                actions: &actions,
            };
            crate::render::json::pretty(&json)?
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// In whole seconds, rounded up. A bare number could be seconds or minutes, so only 0 is taken.
fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: f64 = 366.0 * 86_400.0;
    let text = text.trim().to_lowercase();
    let days = ["d", "day", "days"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit)?.trim().parse::<f64>().ok());
    let seconds = match days {
        Some(days) => Some(days * 86_400.0),
        None if text == "0" => Some(0.0),
        None => text.parse::<SignedDuration>().ok().map(|duration| duration.as_secs_f64()),
    };
    let seconds = seconds.filter(|seconds| (0.0..=YEAR).contains(seconds));
    seconds
        .map(|seconds| Duration::from_secs(seconds.ceil() as u64))
        .ok_or("give a time with its unit, such as 90s, 5m, 1h30m or 7d, of at most a year")
}

fn parse_cool_down(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or("a cool-down is at least 1s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_its_unit() {
        let good = ["0", "90s", "5m", "5 min", "1h30m", "1.5h", "7d", "2 days", "200ms", "PT5M"];
        let seconds = good.map(|text| parse_duration(text).unwrap().as_secs());
        assert_eq!(seconds, [0, 90, 300, 300, 5400, 5400, 604_800, 172_800, 1, 300]);
        for bad in ["", "300", "-5m", "5m ago", "soon", "400d", "nand", "infd"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
        assert!(parse_cool_down("0s").is_err());
    }
}
