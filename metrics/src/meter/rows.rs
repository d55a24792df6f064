//! Adds up one model's series into its rows.

use std::collections::BTreeMap;

use whyidle_pipeline::tables::{ServerLatency, ServerSample};

use super::counters::{Growth, total};
use super::dialects::{Latency, Metric, Role};
use super::page::{LONGEST_LATENCY_US, Series};

/// One model's series in each role, all of the best rank that it has.
#[derive(Default)]
pub struct Model {
    roles: BTreeMap<Role, (u8, Vec<Series>)>,
    is_reset: bool,
}

impl Model {
    /// Keeps worse metrics from standing in for this one, which will have their growth when it is back.
    pub fn expect(&mut self, metric: &Metric) -> Option<&mut Vec<Series>> {
        let (rank, series) = self.roles.entry(metric.role).or_insert((metric.rank, Vec::new()));
        if metric.rank < *rank {
            (*rank, *series) = (metric.rank, Vec::new());
        }
        (metric.rank == *rank).then_some(series)
    }

    pub fn add(&mut self, metric: &Metric, growth: Growth) {
        self.is_reset |= growth.is_reset;
        if let Some(series) = self.expect(metric).filter(|_| !growth.series.is_empty()) {
            series.push(growth.series);
        }
    }

    fn series(&self, role: Role) -> &[Series] {
        self.roles.get(&role).map_or(&[], |(_, series)| series)
    }

    fn sum(&self, role: Role) -> Option<f64> {
        self.series(role).iter().map(|series| total(series)).reduce(|a, b| a + b)
    }

    /// `blank` has the times and the model's name.
    pub fn sample(&self, blank: ServerSample) -> ServerSample {
        let count = |role| self.sum(role).map(|sum| sum as i64);
        let gauge = |role| self.sum(role).map(|sum| sum as i32);
        ServerSample {
            prompt_tokens: count(Role::PromptTokens),
            output_tokens: count(Role::OutputTokens),
            requests: count(Role::Requests),
            running: gauge(Role::Running),
            waiting: gauge(Role::Waiting),
            queue_us: count(Role::QueueTime),
            kv_cache_fraction: self.kv_cache_fraction(),
            is_reset: self.is_reset,
            ..blank
        }
    }

    fn kv_cache_fraction(&self) -> Option<f64> {
        let engines = self.series(Role::KvFraction).len() as f64;
        let mean = self.sum(Role::KvFraction).map(|sum| sum / engines);
        let of_blocks = || Some(self.sum(Role::KvBlocksUsed)? / self.sum(Role::KvBlocks)?);
        mean.or_else(of_blocks).filter(|fraction| (0.0..=1.0).contains(fraction))
    }

    pub fn latencies(&self, sample: &ServerSample) -> Vec<ServerLatency> {
        let mut counts = BTreeMap::<_, f64>::new();
        for latency in [Latency::FirstToken, Latency::InterToken, Latency::Request] {
            for series in self.series(Role::Buckets(latency)) {
                let mut lower_us = 0;
                for bucket in series {
                    let upper_us = bucket.upper_us.is_finite().then_some(bucket.upper_us as i64);
                    if bucket.value > 0.0 {
                        *counts.entry((latency, lower_us, upper_us)).or_default() += bucket.value;
                    }
                    lower_us = upper_us.unwrap_or(lower_us);
                }
            }
            if let Some((mean_us, count)) = self.mean(latency) {
                counts.insert((latency, mean_us, Some(mean_us)), count);
            }
        }
        let rows = counts.into_iter().map(|((latency, lower_us, upper_us), count)| ServerLatency {
            ts: sample.ts,
            server: sample.server,
            model: sample.model.clone(),
            metric: latency.name().into(),
            lower_us,
            upper_us,
            count: count as i64,
        });
        rows.collect()
    }

    /// And of how many observations, for a model that has no histogram of them.
    fn mean(&self, latency: Latency) -> Option<(i64, f64)> {
        let time_us = self.sum(Role::TimeOf(latency))?;
        let count = match latency {
            Latency::InterToken => self.sum(Role::OutputTokens)?,
            Latency::FirstToken | Latency::Request => self.sum(Role::Requests)?,
        };
        let is_needed = !self.roles.contains_key(&Role::Buckets(latency));
        (is_needed && count > 0.0 && time_us > 0.0 && time_us / count <= LONGEST_LATENCY_US)
            .then(|| ((time_us / count).round() as i64, count))
    }
}
