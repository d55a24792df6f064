//! Joins NVML's two kinds of utilization into one unbroken series of intervals.
//!
//! The sample ring covers all of the time and is preferred. A point reading covers only the last
//! sample period, so it stands in only where the ring is unsupported or has stopped, and is then
//! taken more often than that period. Time that neither covers is left out.

use std::collections::VecDeque;

use super::messages::{Interval, Method, Reading};
use crate::clock::MILLISECOND_NS;

const USUAL_PERIOD_NS: u64 = 200 * MILLISECOND_NS;
/// NVIDIA documents periods of 1/6 s to 1 s.
const LONGEST_PERIOD_NS: u64 = 1_100 * MILLISECOND_NS;
const PERIODS_REMEMBERED: usize = 15;
/// After this long without a sample, the ring has stopped.
const SILENCE_NS: u64 = 1_300 * MILLISECOND_NS;
/// A reading describes a period that ended up to a period ago.
const POINT_LAG_NS: u64 = 150 * MILLISECOND_NS;
/// Readings this close together miss little. Two equal ones are trusted over the longer gap.
const DENSE_NS: u64 = 500 * MILLISECOND_NS;
const SPARSE_NS: u64 = 1_500 * MILLISECOND_NS;

#[derive(Default)]
pub struct Utilization {
    /// Everything before this has been given out, or given up.
    covered_ns: u64,
    last_sample_ns: Option<u64>,
    periods_ns: VecDeque<u64>,
    points: VecDeque<Interval>,
    last_point: Option<(u64, Result<Reading, String>)>,
    ring_has_gaps: bool,
}

impl Utilization {
    pub fn covered_ns(&self) -> u64 {
        self.covered_ns
    }

    /// Whether point readings must be frequent.
    pub fn relies_on_points(&self) -> bool {
        self.last_sample_ns.is_none() || self.ring_has_gaps
    }

    pub fn period_ns(&self) -> u64 {
        let mut periods = Vec::from(self.periods_ns.clone());
        periods.sort_unstable();
        periods.get(periods.len() / 2).copied().unwrap_or(USUAL_PERIOD_NS)
    }

    pub fn add_point(&mut self, now_ns: u64, reading: Result<Reading, String>) {
        let end_ns = now_ns.saturating_sub(POINT_LAG_NS);
        let is_quiet = !reading.as_ref().is_ok_and(|reading| reading.busy_percent > 0);
        // Any work since the last reading is in the ring, which takes precedence.
        let has_ring = self.last_sample_ns.is_some();
        let start_ns = match self.last_point.replace((end_ns, reading.clone())) {
            Some((last_ns, _)) if end_ns - last_ns <= DENSE_NS => last_ns,
            Some((last_ns, last))
                if end_ns - last_ns <= SPARSE_NS && is_quiet && (last == reading || has_ring) =>
            {
                last_ns
            }
            _ => end_ns.saturating_sub(USUAL_PERIOD_NS),
        };
        match self.points.back_mut() {
            Some(last) if last.end_ns == start_ns && last.reading == reading => {
                last.end_ns = end_ns
            }
            _ => {
                self.points.push_back(Interval { start_ns, end_ns, reading, method: Method::Point })
            }
        }
    }

    /// Takes new samples, each with the end of its period, and returns what is now settled.
    pub fn add_samples(&mut self, now_ns: u64, mut samples: Vec<(u64, Reading)>) -> Vec<Interval> {
        samples.sort_by_key(|(end_ns, _)| *end_ns);
        self.learn_period(&samples);
        let period_ns = self.period_ns();
        let mut settled = Vec::new();
        for (end_ns, reading) in samples {
            let start_ns = match self.last_sample_ns.replace(end_ns) {
                Some(last_ns) if end_ns.saturating_sub(last_ns) < period_ns * 7 / 4 => last_ns,
                last => {
                    self.ring_has_gaps |= last.is_some();
                    end_ns.saturating_sub(period_ns)
                }
            };
            settled.extend(self.settle_points(start_ns));
            let interval =
                Interval { start_ns, end_ns, reading: Ok(reading), method: Method::Ring };
            settled.extend(self.cover(interval));
        }
        let stale_ns = now_ns.saturating_sub(SILENCE_NS);
        self.ring_has_gaps |= self.last_sample_ns.is_some_and(|last_ns| last_ns < stale_ns);
        settled.extend(self.settle_points(stale_ns));
        settled
    }

    /// Lets point readings cover the time up to `until_ns` that the ring has not.
    pub fn settle_points(&mut self, until_ns: u64) -> Vec<Interval> {
        let mut settled = Vec::new();
        while let Some(point) = self.points.pop_front_if(|point| point.start_ns < until_ns) {
            if point.end_ns > until_ns {
                self.points.push_front(Interval { start_ns: until_ns, ..point.clone() });
            }
            settled.extend(self.cover(Interval { end_ns: point.end_ns.min(until_ns), ..point }));
        }
        settled
    }

    fn cover(&mut self, mut interval: Interval) -> Option<Interval> {
        interval.start_ns = interval.start_ns.max(self.covered_ns);
        self.covered_ns = self.covered_ns.max(interval.end_ns);
        (interval.start_ns < interval.end_ns).then_some(interval)
    }

    fn learn_period(&mut self, samples: &[(u64, Reading)]) {
        let mut last = self.last_sample_ns;
        for (end_ns, _) in samples {
            let period = last.replace(*end_ns).map(|last_ns| end_ns.saturating_sub(last_ns));
            self.periods_ns.extend(period.filter(|ns| (1..=LONGEST_PERIOD_NS).contains(ns)));
        }
        self.periods_ns.drain(..self.periods_ns.len().saturating_sub(PERIODS_REMEMBERED));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MS: u64 = MILLISECOND_NS;
    const START_MS: u64 = 100_000;

    /// A driver with a 72-entry ring, polled as the agent polls it.
    struct Driver {
        period_ms: u64,
        is_busy: fn(u64) -> bool,
        ring_keeps: fn(i32) -> bool,
        paused_ms: std::ops::Range<u64>,
    }

    impl Driver {
        fn reading(&self, end_ms: u64) -> Reading {
            let busy_ms =
                (end_ms - self.period_ms..end_ms).filter(|ms| (self.is_busy)(*ms)).count();
            let busy_percent = (busy_ms as u64 * 100 / self.period_ms) as i32;
            Reading { busy_percent, memory_busy_percent: None }
        }

        /// Observed and busy milliseconds in a minute.
        fn observe(&self) -> (u64, u64) {
            let mut series = Utilization::default();
            let (mut intervals, mut cursor_ms) = (Vec::new(), 0);
            for now_ms in (START_MS..START_MS + 63_000).step_by(100) {
                let is_poll = now_ms % 1000 == 0;
                if self.paused_ms.contains(&(now_ms - START_MS))
                    || !(is_poll || series.relies_on_points())
                {
                    continue;
                }
                let newest_ms = now_ms - now_ms % self.period_ms;
                series.add_point(now_ms * MS, Ok(self.reading(newest_ms)));
                if is_poll {
                    let ring = (0..72).map(|age| newest_ms - age * self.period_ms);
                    let new =
                        ring.filter(|ms| *ms > cursor_ms).map(|ms| (ms * MS, self.reading(ms)));
                    let kept = new.filter(|(_, reading)| (self.ring_keeps)(reading.busy_percent));
                    intervals.extend(series.add_samples(now_ms * MS, kept.collect()));
                    cursor_ms = newest_ms;
                }
            }
            assert!(intervals.is_sorted_by(|a, b| a.end_ns <= b.start_ns), "intervals overlap");
            intervals.iter().fold((0, 0), |(observed, busy), interval| {
                let end_ms = (interval.end_ns / MS).min(START_MS + 60_000);
                let ms = end_ms.saturating_sub((interval.start_ns / MS).max(START_MS));
                let percent = interval.reading.as_ref().unwrap().busy_percent as u64;
                (observed + ms, busy + ms * percent / 100)
            })
        }
    }

    fn alternating() -> Driver {
        Driver {
            period_ms: 200,
            is_busy: |ms| ms % 2000 < 1000,
            ring_keeps: |_| true,
            paused_ms: 0..0,
        }
    }

    #[test]
    fn a_load_in_step_with_the_polls_reads_right_at_any_period() {
        for period_ms in [125, 200, 1000] {
            assert_eq!(Driver { period_ms, ..alternating() }.observe(), (60_000, 30_000));
        }
    }

    #[test]
    fn time_lost_from_the_ring_is_left_out() {
        let (observed_ms, _) = Driver { paused_ms: 10_001..40_000, ..alternating() }.observe();
        assert_eq!(observed_ms, 60_000 - (30_000 - 72 * 200));
    }

    #[test]
    fn points_stand_in_for_a_missing_ring() {
        let (observed_ms, busy_ms) = Driver { ring_keeps: |_| false, ..alternating() }.observe();
        assert_eq!(observed_ms, 60_000);
        assert!(busy_ms.abs_diff(30_000) < 300, "{busy_ms}");
    }

    #[test]
    fn a_ring_that_stops_on_an_idle_gpu_leaves_no_hole() {
        let stops: [fn(u64) -> bool; 2] =
            [|ms| !(110_000..150_000).contains(&ms), |ms| !(110_200..150_200).contains(&ms)];
        for is_busy in stops {
            let driver = Driver { is_busy, ring_keeps: |percent| percent > 0, ..alternating() };
            let (observed_ms, busy_ms) = driver.observe();
            assert_eq!(observed_ms, 60_000);
            assert!(busy_ms.abs_diff(20_000) < 200, "{busy_ms}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn no_input_makes_intervals_overlap(
            polls in prop::collection::vec((1..3000_u64, prop::collection::vec(0..4000_u64, 0..6)), 1..30),
        ) {
            let reading = Reading { busy_percent: 50, memory_busy_percent: None };
            let (mut series, mut now_ms, mut all) = (Utilization::default(), START_MS, Vec::new());
            for (step_ms, ages_ms) in polls {
                now_ms += step_ms;
                series.add_point(now_ms * MS, Ok(reading));
                let samples = ages_ms.iter().map(|age| ((now_ms - age) * MS, reading)).collect();
                all.extend(series.add_samples(now_ms * MS, samples));
            }
            prop_assert!(all.iter().all(|interval| interval.start_ns < interval.end_ns));
            prop_assert!(all.is_sorted_by(|a, b| a.end_ns <= b.start_ns));
        }
    }
}
