//! Turns the series of one model server into its rows. They are put together into the pages that
//! were scraped, and go through the agent's own meter, which knows names, units and restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;

use anyhow::{Result, anyhow};
use whyidle_metrics::meter::Meter;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::{Server, ServerLatency, ServerSample};

use super::archive::{self, ALWAYS, Point, Series};
use super::card::IMPORT;
use super::labels::{Labels, Owner};
use super::track;
use crate::import::store::Recording;

/// The labels that servers give. The rest are Prometheus's, and tell only copies apart.
const OWN_LABELS: [&str; 17] = [
    "model_name",
    "model",
    "engine",
    "engine_type",
    "version",
    "le",
    "finished_reason",
    "is_streaming",
    "priority",
    "dp_rank",
    "tp_rank",
    "pp_rank",
    "moe_ep_rank",
    "attn_cp_rank",
    "method",
    "request_type",
    "kv_cache_block_type",
];
/// Of pages that are in memory at once.
const WINDOW_US: i64 = 6 * 3_600_000_000;

pub struct ModelServer<'a> {
    /// Its pod, or one made up from its address.
    pub owner: Owner,
    pub series: Vec<&'a Series>,
}

/// One line of a server's page.
struct Line<'a> {
    /// All but the value.
    text: String,
    /// One for each Prometheus of an HA pair, or each job that scraped it.
    copies: Vec<&'a Series>,
    /// The copy that is being followed, and when its next sample is overdue.
    followed: Option<(usize, i64)>,
}

impl<'a> ModelServer<'a> {
    /// Two ports of a pod are two servers if one job scraped both. Another job can reach the same
    /// server through a sidecar's port.
    pub fn all(series: impl Iterator<Item = &'a Series>) -> Vec<Self> {
        let owner = |series: &Series| {
            series.labels.own_pod().unwrap_or_else(|| outside_pods(&series.labels))
        };
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        series.for_each(|series| runs.entry(owner(series).run).or_default().push(series));
        let mut servers = Vec::new();
        for all in runs.into_values() {
            let targets: BTreeSet<_> =
                all.iter().map(|it| (it.labels.job(), port_of(it))).collect();
            let jobs: BTreeSet<_> = targets.iter().map(|(job, _)| job).collect();
            let has_several = targets.len() > jobs.len();
            let mut ports = BTreeMap::<_, Vec<_>>::new();
            for series in all {
                ports.entry(port_of(series).filter(|_| has_several)).or_default().push(series);
            }
            servers
                .extend(ports.into_values().map(|series| Self { owner: owner(series[0]), series }));
        }
        servers
    }

    /// From its first scrape to the end of the time for which its last one holds.
    pub fn life(&self) -> Result<Range<i64>> {
        let extent = archive::extent(self.series.iter().copied());
        let last = self.series.iter().max_by_key(|series| archive::extent([**series]).end);
        let points = last.map(|series| series.points(&ALWAYS)).transpose()?.unwrap_or_default();
        Ok(extent.start..holds(&points).last().map_or(extent.end, |hold| hold.end))
    }

    /// Writes the scrapes within `spans`, as those of the server `number` of the recording.
    pub fn write(
        &self,
        number: i64,
        spans: &[Range<i64>],
        recording: &mut Recording,
    ) -> Result<()> {
        let mut kind = None;
        for span in spans {
            let (mut lines, mut meter, mut is_first) = (self.lines(), Meter::default(), true);
            for start in span.clone().step_by(WINDOW_US as usize) {
                let window = start..span.end.min(start + WINDOW_US);
                for (us, mut values) in pages(&mut lines, &window)? {
                    // The meter takes a counter that turns up later to have begun at zero. Here, its
                    // query may only have begun later.
                    if std::mem::take(&mut is_first) {
                        for line in 0..lines.len() {
                            values.entry(line).or_insert(f64::NAN);
                        }
                    }
                    let mut page = String::new();
                    for (line, value) in values {
                        writeln!(page, "{} {value}", lines[line].text)?;
                    }
                    let reading = meter.read(&page, Timestamp(us)).map_err(|why| {
                        anyhow!("cannot read the metrics of {}: {why}", self.owner.run)
                    })?;
                    kind = Some(reading.kind);
                    for sample in reading.samples.into_iter().filter(says_something) {
                        recording.add(ServerSample { server: number, ..sample })?;
                    }
                    for latency in reading.latencies {
                        recording.add(ServerLatency { server: number, ..latency })?;
                    }
                }
            }
        }
        if let Some(kind) = kind {
            let port = self.series.iter().find_map(|series| port_of(series));
            recording.server(Server {
                server: number,
                kind: Some(kind.into()),
                source: IMPORT.into(),
                port: port.unwrap_or(0).into(),
                run: Some(self.owner.run.clone()),
                ..Server::default()
            });
        }
        Ok(())
    }

    fn lines(&self) -> Vec<Line<'a>> {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for series in &self.series {
            let pair = |name: &&str| {
                let value = series.labels.get(name)?.replace('\\', r"\\").replace('"', "\\\"");
                Some(format!("{name}=\"{}\"", value.replace('\n', r"\n")))
            };
            let labels: Vec<_> = OWN_LABELS.iter().filter_map(pair).collect();
            let text = format!("{}{{{}}}", series.name, labels.join(","));
            copies.entry(text).or_default().push(*series);
        }
        copies.into_iter().map(|(text, copies)| Line { text, copies, followed: None }).collect()
    }
}

fn holds(points: &[Point]) -> Vec<Range<i64>> {
    track::holds(&points.iter().map(|point| point.us).collect::<Vec<_>>())
}

fn port_of(series: &Series) -> Option<u16> {
    series.labels.address()?.1
}

fn outside_pods(labels: &Labels) -> Owner {
    let place = labels.first(&["exported_instance", "instance"]).or(labels.host());
    let model = labels.first(&["model_name", "model"]).map(whyidle_metrics::model::shorten);
    Owner {
        run: format!("server@{}", place.unwrap_or("unknown")),
        kind: "server",
        workload: model.unwrap_or_else(|| labels.get("job").unwrap_or("server").into()),
        labels: Vec::new(),
    }
}

fn says_something(sample: &ServerSample) -> bool {
    let gauges = sample.running.or(sample.waiting).is_some() || sample.kv_cache_fraction.is_some();
    gauges || sample.prompt_tokens.or(sample.output_tokens).or(sample.requests).is_some()
}

/// The time of each page, and the value of each of its lines. Metrics that were queried one by one
/// can have steps of their own, so a page takes samples until a line would come twice.
fn pages(lines: &mut [Line], window: &Range<i64>) -> Result<Vec<(i64, BTreeMap<usize, f64>)>> {
    let mut samples = Vec::new();
    for (place, line) in lines.iter_mut().enumerate() {
        samples.extend(line.samples(window)?.into_iter().map(|(us, value)| (us, place, value)));
    }
    samples.sort_by_key(|(us, ..)| *us);
    let mut pages: Vec<(i64, BTreeMap<_, _>)> = Vec::new();
    for scrape in samples.chunk_by(|a, b| a.0 == b.0) {
        let values = scrape.iter().map(|(_, line, value)| (*line, *value));
        match pages.last_mut() {
            Some((us, page)) if !scrape.iter().any(|(_, line, _)| page.contains_key(line)) => {
                *us = scrape[0].0;
                page.extend(values);
            }
            _ => pages.push((scrape[0].0, values.collect())),
        }
    }
    Ok(pages)
}

impl Line<'_> {
    /// Follows one copy for as long as it lasts. Mixed, a counter could seem to fall, and so to
    /// have begun again.
    fn samples(&mut self, window: &Range<i64>) -> Result<Vec<(i64, f64)>> {
        let mut all = Vec::new();
        for (copy, series) in self.copies.iter().enumerate() {
            let points = series.points(window)?;
            let holds = holds(&points);
            let overdue = holds.iter().map(|hold| hold.end + (hold.end - hold.start) / 2);
            all.extend(points.into_iter().zip(overdue).map(|(point, due)| (point, copy, due)));
        }
        all.sort_by_key(|(point, ..)| point.us);
        let mut taken = Vec::new();
        for (point, copy, overdue_us) in all {
            if self.followed.is_none_or(|(followed, due_us)| copy == followed || point.us > due_us)
            {
                self.followed = Some((copy, overdue_us));
                taken.push((point.us, point.value));
            }
        }
        Ok(taken)
    }
}
