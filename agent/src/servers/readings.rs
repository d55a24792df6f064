//! Scrapes on their way to the evidence.

use whyidle_metrics::meter::Reading;
use whyidle_pipeline::{Evidence, Timestamp};

use crate::clock::Clock;
use crate::flush::Flush;

pub struct Readings {
    /// That of the scrapes. It does not step, so no meter sees time jump.
    clock: Clock,
    /// With its server, and when it was asked for and read.
    waiting: Vec<(i64, Timestamp, Timestamp, Reading)>,
}

impl Readings {
    pub fn new(clock: Clock) -> Self {
        Self { clock, waiting: Vec::new() }
    }

    pub fn add(&mut self, server: i64, asked_at: Timestamp, at: Timestamp, reading: Reading) {
        self.waiting.push((server, asked_at, at, reading));
    }

    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        let Reading { samples, latencies, .. } = self.take(flush);
        evidence.add(samples).add(latencies);
    }

    /// Scrapes from just before and after the recording are moved to its ends.
    fn take(&mut self, flush: &Flush) -> Reading {
        let step_us = flush.clock.utc(0).0 - self.clock.utc(0).0;
        let [start, end] = [flush.start_ns, flush.now_ns].map(|ns| flush.clock.utc(ns));
        let (mut all, count) = (Reading::default(), self.waiting.len() as i64);
        for ((server, asked_at, at, mut reading), place) in self.waiting.drain(..).zip(1..) {
            // Rows keep their order, and a time of their own, by which latencies are joined.
            let ts = Timestamp((at.0 + step_us).max(start.0 + place).min(end.0 - count + place));
            let before = |time: Timestamp| Timestamp((time.0 + step_us).max(start.0).min(ts.0 - 1));
            for row in &mut reading.samples {
                (row.server, row.ts, row.since_ts) = (server, ts, row.since_ts.map(before));
                row.asked_ts = Some(before(asked_at));
            }
            reading.latencies.iter_mut().for_each(|row| (row.server, row.ts) = (server, ts));
            all.samples.extend(reading.samples);
            all.latencies.extend(reading.latencies);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use whyidle_pipeline::tables::ServerSample;

    use super::*;

    #[test]
    fn scrapes_follow_a_step_of_the_clock_and_stay_inside_the_recording() {
        let mut readings = Readings::new(Clock::with_offset(0));
        for (since, at) in [(50, 90), (90, 150), (150, 210), (210, 220)] {
            let sample = ServerSample { since_ts: Some(Timestamp(since)), ..Default::default() };
            let reading = Reading { samples: vec![sample], ..Reading::default() };
            readings.add(1, Timestamp(at - 1), Timestamp(at), reading);
        }
        let (start_ns, now_ns, clock) = (100_000, 200_000, Clock::with_offset(1_000_000));
        let flush =
            Flush { clock, now_ns, start_ns, from_ns: start_ns, to_ns: now_ns, repeat: true };
        let rows = readings.take(&flush).samples.into_iter();
        let spans = Vec::from_iter(rows.map(|row| (row.since_ts.unwrap().0, row.ts.0)));
        assert_eq!(spans, [(1100, 1101), (1100, 1150), (1150, 1199), (1199, 1200)]);
    }
}
