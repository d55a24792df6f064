//! The series that one page has for us.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::dialects::{self, DIALECTS, Metric, Role};
use crate::exposition::{self, Sample};
use crate::model;

/// Of those that are used. Each bucket is one.
pub const MOST_SERIES: usize = 20_000;
pub const MOST_MODELS: usize = 256;
/// Of tokens or requests. More is a sentinel or a wrapped number.
const MOST_COUNTED: f64 = 1e14;
/// The same for a sum of times, which grows by a second a second for each request in hand.
const MOST_SUMMED_US: f64 = 1e18;
/// Some 30 years. A later bound stands for none, and would overflow where bounds are added.
pub const LONGEST_LATENCY_US: f64 = 1e15;

const PROCESS_START: &str = "process_start_time_seconds";
const MODEL_LABELS: [&str; 2] = ["model_name", "model"];
/// The parts of a server that can restart alone.
const ENGINE_LABELS: [&str; 2] = ["engine", "version"];
/// SGLang's ranks work on the same requests and each reports them all, unless `dp_rank` differs.
const COPY_LABELS: [&str; 4] = ["tp_rank", "pp_rank", "moe_ep_rank", "attn_cp_rank"];

/// Labels are kept as hashes, so their length costs no memory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub model: Option<Arc<str>>,
    pub engine: u64,
    dialect: usize,
    metric: usize,
    labels: u64,
}

impl Key {
    pub fn metric(&self) -> &'static Metric {
        &DIALECTS[self.dialect].metrics[self.metric]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bucket {
    pub upper_us: f64,
    /// Of this bucket alone. Times are in whole microseconds, so that their deltas add up exactly.
    pub value: f64,
}

/// A histogram's buckets in order. A counter or gauge is one bucket with no bound. It is empty if
/// the page has no believable value.
pub type Series = Vec<Bucket>;

#[derive(Default)]
pub struct Page {
    pub kind: &'static str,
    pub series: BTreeMap<Key, Series>,
    pub process_start: Option<f64>,
    /// So it may have had more series.
    pub has_bad_line: bool,
    pub ends_in_newline: bool,
    models: Vec<Arc<str>>,
}

impl Page {
    /// Some servers end without a newline. For one that `ends_lines`, its lack shows a cut number.
    pub fn parse(text: &str, ends_lines: bool) -> Result<Self, String> {
        let mut page = Self { ends_in_newline: text.ends_with('\n'), ..Self::default() };
        let (mut first_dialect, mut used, mut bad_line) = (DIALECTS.len(), 0, None);
        let mut spoiled = BTreeSet::new();
        for line in exposition::lines(text) {
            let name = line.name();
            if name == PROCESS_START {
                let start = line.sample().map(|sample| sample.value);
                page.process_start = start.ok().filter(|start| start.is_finite());
            }
            let Some((dialect, name)) = dialects::split(name) else { continue };
            let mut metrics = DIALECTS[dialect].named(name).peekable();
            // Most lines are not used. One of them is enough to name the server.
            if metrics.peek().is_none() && dialect >= first_dialect {
                continue;
            }
            used += usize::from(metrics.peek().is_some());
            if used > MOST_SERIES {
                return Err(format!("more than {MOST_SERIES} series"));
            }
            match line.sample() {
                Ok(sample) => {
                    first_dialect = first_dialect.min(dialect);
                    metrics.try_for_each(|metric| page.add(dialect, metric, &sample))?;
                }
                Err(error) => {
                    bad_line = bad_line.or(Some(error));
                    spoiled.extend(metrics.map(|metric| (dialect, metric)));
                }
            }
        }
        page.has_bad_line = bad_line.is_some();
        page.kind = match (DIALECTS.get(first_dialect), bad_line) {
            (_, Some(error)) if page.series.is_empty() => return Err(error.to_string()),
            (None, _) => return Err("no metrics of vLLM, SGLang, TGI, Triton or llama.cpp".into()),
            (Some(dialect), _) => dialect.kind,
        };
        if is_cut(text, ends_lines) {
            return Err("the page is cut short".into());
        }
        for (key, series) in &mut page.series {
            // A histogram that lacks a bucket cannot be compared with the pages around it.
            let is_histogram = matches!(key.metric().role, Role::Buckets(_));
            match is_histogram && spoiled.contains(&(key.dialect, key.metric)) {
                true => series.clear(),
                false => separate_buckets(series),
            }
        }
        Ok(page)
    }

    fn add(&mut self, dialect: usize, metric: usize, sample: &Sample) -> Result<(), String> {
        let Metric { role, only, unit_us, .. } = DIALECTS[dialect].metrics[metric];
        if only.is_some_and(|(label, value)| sample.label(label) != Some(value)) {
            return Ok(());
        }
        let upper_us = match role {
            Role::Buckets(_) => {
                let bound = sample.label("le").and_then(|bound| bound.parse().ok());
                let bound_us = (bound.unwrap_or(f64::NAN) * unit_us).round();
                if bound_us > LONGEST_LATENCY_US { f64::INFINITY } else { bound_us }
            }
            _ => f64::INFINITY,
        };
        let value = match (role, sample.value) {
            (Role::KvFraction, value @ 0.0..=1.0) => value,
            (Role::KvFraction, _) => f64::NAN,
            (Role::Running | Role::Waiting, value) if value > i32::MAX.into() => f64::NAN,
            (_, value) if role.is_time() => match value * unit_us {
                time_us @ 0.0..=MOST_SUMMED_US => time_us.round(),
                _ => f64::NAN,
            },
            (_, value @ 0.0..=MOST_COUNTED) => value.round(),
            _ => f64::NAN,
        };
        // SGLang's gauges give the total beside its parts by priority.
        let is_copy =
            |label: &str| COPY_LABELS.contains(&label) || (label == "priority" && role.is_gauge());
        let key = Key {
            model: self.model(sample)?,
            engine: hash(sample, |label| ENGINE_LABELS.contains(&label)),
            dialect,
            metric,
            labels: hash(sample, |label| label != "le" && !is_copy(label)),
        };
        self.series.entry(key).or_default().push(Bucket { upper_us, value });
        Ok(())
    }

    fn model(&mut self, sample: &Sample) -> Result<Option<Arc<str>>, String> {
        let Some(label) = MODEL_LABELS.iter().find_map(|label| sample.label(label)) else {
            return Ok(None);
        };
        let name = model::shorten(label);
        if let Some(known) = self.models.iter().find(|known| ***known == *name) {
            return Ok(Some(Arc::clone(known)));
        }
        if self.models.len() == MOST_MODELS {
            return Err(format!("more than {MOST_MODELS} models"));
        }
        self.models.push(name.into());
        Ok(self.models.last().cloned())
    }
}

fn is_cut(text: &str, ends_lines: bool) -> bool {
    let last = text.rsplit('\n').next().unwrap_or_default().trim();
    let Some(line) = exposition::lines(last).next() else {
        return ends_lines && !matches!(last, "" | "# EOF");
    };
    let is_used = |(dialect, name): (usize, &str)| DIALECTS[dialect].named(name).count() > 0;
    line.sample().is_err() || (ends_lines && dialects::split(line.name()).is_some_and(is_used))
}

/// Of the labels that are `wanted`, in any order.
fn hash(sample: &Sample, wanted: impl Fn(&str) -> bool) -> u64 {
    let labels = sample.labels.iter().filter(|(name, value)| !value.is_empty() && wanted(name));
    labels.fold(0, |sum, label| {
        let mut hasher = DefaultHasher::new();
        label.hash(&mut hasher);
        sum.wrapping_add(hasher.finish())
    })
}

/// From the page's cumulative counts. Of a series and its copies, the largest is the most recent.
fn separate_buckets(series: &mut Series) {
    series.sort_by(|a, b| a.upper_us.total_cmp(&b.upper_us));
    series.dedup_by(|copy, kept| {
        let is_copy = copy.upper_us == kept.upper_us;
        if is_copy {
            kept.value = kept.value.max(copy.value);
        }
        is_copy
    });
    let mut below = 0.0;
    for bucket in series.iter_mut() {
        (bucket.value, below) = (bucket.value - below, bucket.value);
    }
    let is_whole = series.last().is_some_and(|last| last.upper_us == f64::INFINITY);
    if !(is_whole && series.iter().all(|bucket| bucket.value >= 0.0 && bucket.upper_us >= 0.0)) {
        series.clear();
    }
}
