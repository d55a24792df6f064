//! `whyidle import`: turns what other tools have logged into evidence.

mod errands;
mod host_names;
mod input;
mod logs;
mod prometheus;
mod rivals;
mod series;
mod store;
mod summary;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use whyidle_pipeline::Data;

use self::store::Store;
use crate::say;
use crate::selection::Selection;

/// Cluster and host are parts of a path, in which a byte can take three.
const MAX_NAME_BYTES: usize = 80;

const EXAMPLES: &str = "\
Examples:
  whyidle import --out data logs/
  whyidle import --out data --host n1 --columns timestamp,index,utilization.gpu gpu.csv
  whyidle import --out data --start '2026-03-01 14:30' dmon.txt
  whyidle import --out data --since 30d http://localhost:9090";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to store it: a folder, or an s3://, gs:// or az:// URL
    #[arg(long, visible_alias = "data", env = "WHYIDLE_DATA", value_name = "DATA")]
    out: PathBuf,
    /// The host that was logged [default: the one that the data names, else the file's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    host: Option<String>,
    /// The cluster to store it under
    #[arg(long, env = "WHYIDLE_CLUSTER", value_name = "NAME", default_value = "default", value_parser = parse_name)]
    cluster: String,
    /// The zone of times that name none: an IANA name such as Europe/Paris, or UTC [default: local]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Logs of nvidia-smi or answers of Prometheus, plain or gzip; folders of them; - for standard input; or a Prometheus server's URL
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    logs: logs::Args,
    #[command(flatten)]
    prometheus: prometheus::Args,
}

impl Args {
    fn time_zone(&self) -> Result<TimeZone> {
        let tz = Some(self.tz.clone().unwrap_or("local".into()));
        Selection { tz, ..Selection::default() }.time_zone()
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    let fits = !text.trim().is_empty() && text.len() <= MAX_NAME_BYTES;
    fits.then(|| text.into()).ok_or(format!("a name has 1 to {MAX_NAME_BYTES} bytes"))
}

pub fn run(args: &Args) -> Result<()> {
    let (data, zone) = (Data::parse(&args.out)?, args.time_zone()?);
    let settings = logs::Settings::new(args, &zone)?;
    let (urls, files): (Vec<_>, Vec<_>) =
        args.files.iter().cloned().partition(|file| prometheus::is_url(file));
    let (answers, inputs): (Vec<_>, Vec<_>) =
        input::expand(&files, &data)?.into_iter().partition(prometheus::is_answer);
    let store = Store::open(&data, &args.cluster)?;

    let mut stored = prometheus::import(&urls, &answers, args, &store)?;

    // One bad file among a year's should not hold up the others.
    let (mut failures, first_log) = (0, stored.len());
    for input in &inputs {
        match logs::import(input, &settings, &store) {
            Ok(recordings) => stored.extend(recordings),
            Err(error) if error.is::<whyidle_pipeline::Error>() => return Err(error),
            Err(error) if input.is_from_folder && error.is::<logs::NotALog>() => {
                say(&format!("{}: passed over, since {error}", input.name));
            }
            Err(error) if inputs.len() == 1 && stored.is_empty() => {
                return Err(error.context(input.name.clone()));
            }
            Err(error) => {
                say(&format!("{}: {error:#}", input.name));
                failures += 1;
            }
        }
    }
    let rivalries = rivals::find(&stored[first_log..], &data, &args.cluster);
    let rivalries = rivalries.unwrap_or_else(|error| {
        say(&format!("cannot compare this with the other imports in {data}: {error:#}"));
        Vec::new()
    });
    summary::print(&stored, &rivalries, &data, &zone)?;
    if failures > 0 {
        bail!("{failures} of {} files could not be imported", inputs.len());
    }
    ensure!(!stored.is_empty(), "there was nothing to import");
    Ok(())
}
