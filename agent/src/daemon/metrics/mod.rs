//! `/metrics`. Each family is declared once, for the endpoint and the manual. What is not known has
//! no sample.

mod agent;
mod dcgm;
mod gpus;
mod servers;

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use whyidle_pipeline::Origin;

use super::config::Config;
use super::health::{Board, Snapshot};
use super::program::printable;
use crate::{GpuFigures, Status};

/// The values of a family's labels, in its order, and a reading. An empty label is left out.
type Sample = (Vec<String>, f64);

struct Family {
    /// A counter if it ends in `_total`.
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
    read: Read,
}

enum Read {
    /// One number, once the recording has started.
    Status(fn(&Status) -> Option<f64>),
    /// A reading of each GPU, withheld while the loop is stuck.
    Gpu(fn(&GpuFigures) -> Option<f64>),
    Any(fn(&View) -> Vec<Sample>),
}

struct View<'a> {
    origin: &'a Origin,
    snapshot: Option<&'a Snapshot>,
}

impl View<'_> {
    fn status(&self) -> Option<&Status> {
        self.snapshot.map(|snapshot| &snapshot.status)
    }

    fn gpus(&self) -> impl Iterator<Item = &GpuFigures> {
        self.status().into_iter().flat_map(|status| &status.gpus.gpus)
    }

    fn samples(&self, family: &Family) -> Vec<Sample> {
        match family.read {
            Read::Any(read) => read(self),
            Read::Status(read) => single(self.status().and_then(read)),
            Read::Gpu(_) if self.snapshot.is_some_and(Snapshot::is_stale) => Vec::new(),
            Read::Gpu(read) => {
                let sample =
                    |gpu| Some((gpus::labels(family.labels, gpu, self.origin), read(gpu)?));
                self.gpus().filter_map(sample).collect()
            }
        }
    }
}

fn own_families() -> impl Iterator<Item = &'static Family> {
    [agent::FAMILIES, servers::FAMILIES, gpus::FAMILIES].into_iter().flatten()
}

fn single(value: Option<f64>) -> Vec<Sample> {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

#[derive(Clone)]
pub struct Metrics(Arc<Registry>);

impl Metrics {
    pub fn new(config: &Config, board: Board) -> Self {
        let source = Source { origin: config.origin.clone(), dcgm_names: config.dcgm_names, board };
        let mut registry = Registry::default();
        registry.register_collector(Box::new(source));
        Self(Arc::new(registry))
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.0);
        text
    }
}

struct Source {
    origin: Origin,
    dcgm_names: bool,
    board: Board,
}

impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Source").finish_non_exhaustive()
    }
}

impl Collector for Source {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let snapshot = self.board.read();
        let view = View { origin: &self.origin, snapshot: snapshot.as_deref() };
        let dcgm = if self.dcgm_names { dcgm::FAMILIES } else { &[] };
        let mut families = own_families().chain(dcgm);
        families.try_for_each(|family| family.encode(view.samples(family), &mut encoder))
    }
}

impl Family {
    fn encode(&self, mut samples: Vec<Sample>, encoder: &mut DescriptorEncoder) -> fmt::Result {
        samples.retain(|(_, value)| value.is_finite());
        if samples.is_empty() {
            return Ok(());
        }
        let counter = self.name.strip_suffix("_total");
        let kind = match counter {
            Some(_) => MetricType::Counter,
            // The encoder would add `_total` to a counter's name.
            None if self.name == dcgm::ENERGY => MetricType::Unknown,
            None => MetricType::Gauge,
        };
        let mut family =
            encoder.encode_descriptor(counter.unwrap_or(self.name), self.help, None, kind)?;
        for (values, value) in samples {
            let labels = self.labels.iter().zip(&values).filter(|(_, text)| !text.is_empty());
            let labels: Vec<_> = labels.map(|(name, text)| (*name, printable(text))).collect();
            let mut sample = family.encode_family(&labels)?;
            match counter {
                Some(_) => sample.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                None => sample.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}

/// The manual's tables of the agent's own names and of dcgm-exporter's.
#[cfg(test)]
pub fn reference() -> [String; 2] {
    let own = own_families().map(|family| {
        let labels: Vec<_> = family.labels.iter().map(|label| format!("`{label}`")).collect();
        format!("| `{}` | {} | {} |\n", family.name, labels.join(", "), family.help)
    });
    let dcgm = dcgm::FAMILIES.iter().map(|one| format!("| `{}` | {} |\n", one.name, one.help));
    [
        format!("| Metric | Labels | Meaning |\n|---|---|---|\n{}", own.collect::<String>()),
        format!("| Metric | Meaning |\n|---|---|\n{}", dcgm.collect::<String>()),
    ]
}
