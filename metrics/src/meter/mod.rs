//! Turns one server's successive pages of metrics into rows. It does no I/O.

mod counters;
mod dialects;
mod page;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::{ServerLatency, ServerSample};

use counters::Counters;
pub use dialects::{is_read, name_pattern};
use page::Page;
use rows::Model;

/// The rows of one page, with `server` left at 0.
#[derive(Debug, Default)]
pub struct Reading {
    /// As in the table `servers`.
    pub kind: &'static str,
    /// One for each model, and at least one.
    pub samples: Vec<ServerSample>,
    pub latencies: Vec<ServerLatency>,
}

impl Reading {
    /// Whether the server had requests, or had just made tokens.
    pub fn shows_work(&self) -> bool {
        let has_work = |row: &ServerSample| {
            row.running > Some(0) || row.waiting > Some(0) || row.output_tokens > Some(0)
        };
        self.samples.iter().any(has_work)
    }
}

/// Follows one life of one server.
#[derive(Default)]
pub struct Meter {
    counters: Counters,
    since: Option<Timestamp>,
    ends_lines: bool,
}

impl Meter {
    /// For a server whose counters are known to have been zero at `at`, so that its first page counts.
    pub fn zero_at(at: Timestamp) -> Self {
        Self { counters: Counters::at_zero(), since: Some(at), ends_lines: false }
    }

    /// The error says why the page is of no use, and leaves the meter as it was.
    pub fn read(&mut self, page: &str, at: Timestamp) -> Result<Reading, String> {
        let page = Page::parse(page, self.ends_lines)?;
        self.ends_lines = page.ends_in_newline;
        let since_ts = self.since.replace(at).map(|since| since.min(at));
        let seconds = since_ts.map_or(0.0, |since| (at.0 - since.0) as f64 / 1e6);
        let mut reading = Reading { kind: page.kind, ..Reading::default() };

        let mut models = BTreeMap::<_, Model>::new();
        for (key, growth) in self.counters.advance(page, seconds) {
            models.entry(key.model.clone()).or_default().add(key.metric(), growth);
        }
        for key in self.counters.keys() {
            if let Some(model) = models.get_mut(&key.model) {
                model.expect(key.metric());
            }
        }
        if models.is_empty() {
            models.insert(None, Model::default());
        }
        for (name, model) in models {
            let name = name.as_deref().map(str::to_owned);
            let blank = ServerSample { ts: at, since_ts, model: name, ..ServerSample::default() };
            let sample = model.sample(blank);
            reading.latencies.extend(model.latencies(&sample));
            reading.samples.push(sample);
        }
        Ok(reading)
    }
}
