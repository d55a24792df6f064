//! Imports what Prometheus kept of dcgm-exporter and of model servers, from files or from a server.

mod answer;
mod archive;
mod card;
mod client;
mod fields;
mod hosts;
mod labels;
mod naming;
mod pages;
mod sensors;
mod serving;
mod track;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use whyidle_metrics::{exposition, meter};

use self::archive::{Archive, Point};
use self::card::Missing;
use self::fields::Field;
use self::labels::Labels;
use self::pages::Query;
use self::serving::ModelServer;
use self::units::Units;
use super::input::{Input, progress};
use super::store::{Store, Stored};
use crate::render::text::count;
use crate::say;
use crate::selection::parse_time;

const SECOND_US: i64 = 1_000_000;
const NAMES_SHOWN: usize = 3;

#[derive(clap::Args)]
#[group(id = "prometheus")]
#[command(next_help_heading = "Prometheus")]
pub struct Args {
    /// Import from this time on: 2026-03-01, '2026-03-01 14:30', or 30d for 30 days ago [default: all that there is]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Import up to this time, not including it
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Ask a server only for series with these labels, such as 'cluster="prod"'
    #[arg(long, value_name = "MATCHERS")]
    selector: Option<String>,
    /// Ask a server for one sample in each step, such as 5m [default: every sample]
    #[arg(long, value_name = "DURATION", value_parser = pages::parse_step)]
    step: Option<i64>,
    /// The metric of series whose query dropped their name [default: from the file's name]
    #[arg(long, value_name = "NAME", value_parser = parse_metric)]
    metric: Option<String>,
    /// A file with a bearer token [default: WHYIDLE_PROMETHEUS_TOKEN]. For basic auth, set WHYIDLE_PROMETHEUS_USER and WHYIDLE_PROMETHEUS_PASSWORD
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The tenant of a Mimir or Cortex, sent as X-Scope-OrgID
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// How long to wait for each answer of a server
    #[arg(long, value_name = "SECONDS", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

/// Also `prometheus:9090`, whose error should be about a URL.
pub fn is_url(input: &Path) -> bool {
    let text = input.to_string_lossy().to_lowercase();
    let has_port = text.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    text.starts_with("http://") || text.starts_with("https://") || (has_port && !input.exists())
}

/// Whether a file is JSON, or a page of metrics. One in a folder must look like an answer.
pub fn is_answer(input: &Input) -> bool {
    let head = head_of(input);
    let is_json = head.trim_start().trim_start_matches('[').trim_start().starts_with('{');
    let has_key =
        ["\"resultType\"", "\"metric\"", "\"errorType\""].iter().any(|key| head.contains(key));
    if input.is_from_folder { is_json && has_key } else { is_json || is_page(&head) }
}

fn head_of(input: &Input) -> String {
    let mut head = Vec::new();
    // The reader of logs will say what is wrong with a file that cannot be read.
    let _ = text_of(input).map(|text| text.take(4096).read_to_end(&mut head));
    String::from_utf8_lossy(&head).into()
}

/// As `/metrics` gives.
fn is_page(head: &str) -> bool {
    head.starts_with("# HELP ") || exposition::samples(head).flatten().any(|it| is_read(it.name))
}

/// All answers make one import, since each query gives only some of the metrics. So nothing is
/// stored unless all can be read.
pub fn import(
    urls: &[PathBuf],
    files: &[Input],
    args: &super::Args,
    store: &Store,
) -> Result<Vec<Stored>> {
    let Args { since, until, selector, step, .. } = &args.prometheus;
    let is_for_server = selector.is_some() || step.is_some();
    ensure!(!is_for_server || !urls.is_empty(), "--selector and --step are for a server's URL");
    if urls.is_empty() && files.is_empty() {
        ensure!(
            since.is_none() && until.is_none(),
            "--since and --until are for Prometheus; a log is imported whole"
        );
        return Ok(Vec::new());
    }
    let zone = args.time_zone()?;
    let mut import = Import::new(&args.prometheus, &zone)?;
    for file in files {
        import.read_file(file).with_context(|| format!("cannot import {}", file.name))?;
    }
    urls.iter().try_for_each(|url| import.read_server(&url.to_string_lossy(), &zone))?;
    import.store(store, args.host.as_deref())
}

/// PowerShell saves UTF-16.
fn text_of(input: &Input) -> Result<impl Read> {
    Ok(DecodeReaderBytesBuilder::new().strip_bom(true).build(input.open()?))
}

fn is_read(name: &str) -> bool {
    Field::named(name).is_some() || meter::is_read(name)
}

fn parse_metric(name: &str) -> Result<String> {
    ensure!(is_read(name), "it is no metric that is read; give one such as DCGM_FI_DEV_GPU_UTIL");
    Ok(name.into())
}

/// Where answers come from.
struct Source<'a> {
    name: &'a str,
    /// What its series are of, if they do not say.
    metric: Option<&'static str>,
    seconds: Range<i64>,
}

struct Import<'a> {
    args: &'a Args,
    since: Option<i64>,
    until: Option<i64>,
    archive: Archive,
    units: Units,
    /// The first few metrics that are not read.
    passed_over: BTreeSet<String>,
    notes: BTreeSet<String>,
}

impl<'a> Import<'a> {
    fn new(args: &'a Args, zone: &TimeZone) -> Result<Self> {
        let second = |flag, text: &Option<String>| {
            let time = text.as_deref().map(|text| parse_time(text, zone, Timestamp::now()));
            time.transpose().context(flag).map(|time| time.map(Timestamp::as_second))
        };
        let (since, until) = (second("--since", &args.since)?, second("--until", &args.until)?);
        ensure!(since.zip(until).is_none_or(|(a, b)| a < b), "--since must be before --until");
        let (units, passed_over, notes) = Default::default();
        Ok(Self { args, since, until, archive: Archive::new()?, units, passed_over, notes })
    }

    fn read_file(&mut self, input: &Input) -> Result<()> {
        ensure!(
            !is_page(&head_of(input)),
            "it is one page of /metrics, which has no times; give the URL of the Prometheus that \
             scrapes it, or an answer of that server's /api/v1/query_range"
        );
        let file_name = input.name.rsplit(['/', '\\']).next();
        let source = Source {
            name: &input.name,
            metric: file_name.and_then(fields::mentioned_in),
            seconds: self.since.unwrap_or(0)..self.until.unwrap_or(i64::MAX),
        };
        self.read(&source, text_of(input)?).map(drop)
    }

    fn read_server(&mut self, url: &str, zone: &TimeZone) -> Result<()> {
        let query = Query::new(url, self.args, self.since, self.until)?;
        let name = &query.name();
        let failure = || format!("cannot import from {name}");
        let metric = query.expression.as_deref().and_then(fields::mentioned_in);
        let source = Source { name, metric, seconds: query.seconds(zone).with_context(failure)? };
        let Range { start, end } = source.seconds;
        let bar = progress("reading", name, (end - start).max(0) as u64);
        let read = query.read(&source.seconds, |answer, reached| {
            bar.set_position((reached - start) as u64);
            self.read(&source, answer)
        });
        read.with_context(failure)
    }

    /// Whether it had samples.
    fn read(&mut self, source: &Source, text: impl Read) -> Result<bool> {
        let mut has_samples = false;
        let warning = answer::read(text, &mut |labels, mut points| {
            points.retain(|point| source.seconds.contains(&(point.us / SECOND_US)));
            has_samples |= !points.is_empty();
            if points.is_empty() { Ok(()) } else { self.add(source, labels, points) }
        })?;
        self.notes.extend(warning.map(|warning| format!("{} warns: {warning:.300}", source.name)));
        Ok(has_samples)
    }

    fn add(
        &mut self,
        source: &Source,
        mut labels: BTreeMap<String, String>,
        points: Vec<Point>,
    ) -> Result<()> {
        let name = labels.remove("__name__").or_else(|| self.args.metric.clone());
        let is_guessed = name.is_none();
        let name = match name {
            Some(name) => name,
            None => {
                let name = source.metric.context(
                    "its series have no name, as after a PromQL function; \
                     name them, as in --metric DCGM_FI_DEV_GPU_UTIL",
                )?;
                self.notes
                    .insert(format!("{}: its series have no name; taken as {name}", source.name));
                name.into()
            }
        };
        if is_read(&name) {
            self.units.add(&name, &points, is_guessed);
            return self.archive.add(name, Labels::new(&labels), points);
        }
        if self.passed_over.len() < NAMES_SHOWN {
            self.passed_over.insert(format!("{name:.80}"));
        }
        Ok(())
    }

    /// Writes a recording for each host. `host` is `--host`.
    fn store(self, store: &Store, host: Option<&str>) -> Result<Vec<Stored>> {
        let Self { args, archive, units, passed_over, mut notes, .. } = self;
        units.check(&mut notes)?;
        if !passed_over.is_empty() {
            let names = Vec::from_iter(passed_over).join(", ");
            notes.insert(format!("passed over metrics that are not read, such as {names}"));
        }
        let series = archive.into_series();
        let servers = ModelServer::all(series.iter().filter(|it| meter::is_read(&it.name)));
        let mut hosts = hosts::sort(&series, host, store, &mut notes)?;
        let has_utilization = hosts.iter().flat_map(|it| it.gauges()).any(|it| it.is_utilization());
        if has_utilization {
            hosts::tie(&mut hosts, &servers, &mut notes);
            if args.selector.is_some() && servers.is_empty() {
                notes.insert(
                    "no model server's series match --selector, so there are no tokens".into(),
                );
            }
        }
        notes.iter().for_each(|note| say(note));
        ensure!(
            !series.is_empty(),
            "found no samples of dcgm-exporter's; check the query or --selector, and --since and \
             --until"
        );
        ensure!(
            has_utilization,
            "found no utilization; import DCGM_FI_DEV_GPU_UTIL, or DCGM_FI_PROF_GR_ENGINE_ACTIVE \
             for MIG, in the same command as the other series"
        );
        let (mut stored, mut missing) = (Vec::new(), BTreeMap::new());
        for host in progress("storing", "hosts", hosts.len() as u64).wrap_iter(hosts.iter()) {
            let mut own = Missing::new();
            stored.extend(host.write(store, &mut own)?);
            for (why, count) in own {
                missing.entry(why).or_insert((0, &host.name)).0 += count;
            }
        }
        for (why, (samples, host)) in missing {
            say(&format!("unobserved for {}: {why} (first on {host})", count(samples, "sample")));
        }
        Ok(stored)
    }
}
