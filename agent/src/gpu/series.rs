//! The utilization of one card or slice, joined across NVML processes. Each new process reads the
//! ring again, and no time may be written twice.

use std::collections::VecDeque;

use super::messages::{Interval, Method, Reading};
use crate::clock::SECOND_NS;

#[derive(Clone, Copy, Default)]
pub struct Seconds {
    pub busy: f64,
    pub idle: f64,
    pub unobserved: f64,
}

impl Seconds {
    pub fn add(&mut self, part: Self, fraction: f64) {
        self.busy += fraction * part.busy;
        self.idle += fraction * part.idle;
        self.unobserved += fraction * part.unobserved;
    }
}

pub struct Series {
    /// Time before this is not counted, though a sample that straddles it is written whole.
    since_ns: u64,
    covered_ns: u64,
    /// Why there is nothing from `covered_ns` to the next sample.
    pub gap: Option<String>,
    pub unwritten: Vec<Interval>,
    /// Time that NVML cannot measure, until [`settle`](Self::settle) has a figure or a reason for it.
    waiting: VecDeque<Interval>,
    /// Of the newest samples.
    pub latest: Option<Reading>,
    /// Since the last `take_seconds`.
    seconds: Seconds,
}

impl Series {
    pub fn new(since_ns: u64, gap: Option<String>) -> Self {
        let (unwritten, waiting, seconds) = Default::default();
        Self { since_ns, covered_ns: 0, gap, unwritten, waiting, latest: None, seconds }
    }

    pub fn add(&mut self, interval: Interval) {
        if interval.end_ns <= self.covered_ns.max(self.since_ns) {
            return;
        }
        if let Some(why) = self.gap.clone() {
            self.give_up(interval.start_ns, &why);
        }
        if !interval.is_beyond_nvml() {
            self.latest = interval.reading.as_ref().ok().copied();
        }
        self.gap = None;
        self.push(interval);
    }

    /// Declares the time up to `until_ns` unobserved, whatever the ring says of it later.
    pub fn give_up(&mut self, until_ns: u64, why: &str) {
        let start_ns = self.covered_ns.max(self.since_ns);
        if start_ns < until_ns {
            let reading = Err(why.to_owned());
            self.push(Interval { start_ns, end_ns: until_ns, reading, method: Method::Point });
        }
        (self.gap, self.latest) = (Some(why.into()), None);
    }

    fn push(&mut self, mut interval: Interval) {
        self.seconds.unobserved += seconds(self.covered_ns.max(self.since_ns), interval.start_ns);
        interval.start_ns = interval.start_ns.max(self.covered_ns);
        self.covered_ns = interval.end_ns;
        match self.waiting.back_mut() {
            Some(last) if last.end_ns == interval.start_ns && last.reading == interval.reading => {
                last.end_ns = interval.end_ns;
            }
            _ if interval.is_beyond_nvml() => self.waiting.push_back(interval),
            _ => self.keep(interval),
        }
    }

    /// `fill` is given the oldest time that waits, and answers for its first part or not at all.
    pub fn settle(&mut self, mut fill: impl FnMut(&Interval) -> Option<Interval>) {
        while let Some(waiting) = self.waiting.front_mut()
            && let Some(part) = fill(waiting)
        {
            waiting.start_ns = part.end_ns;
            self.waiting.pop_front_if(|waiting| waiting.start_ns >= waiting.end_ns);
            if self.gap.is_none() {
                self.latest = part.reading.as_ref().ok().copied();
            }
            self.keep(part);
        }
    }

    fn keep(&mut self, interval: Interval) {
        let length = seconds(interval.start_ns.max(self.since_ns), interval.end_ns);
        match &interval.reading {
            Ok(reading) => {
                let busy = length * f64::from(reading.busy_percent) / 100.0;
                self.seconds.busy += busy;
                self.seconds.idle += (length - busy).max(0.0);
            }
            Err(_) => self.seconds.unobserved += length,
        }
        self.unwritten.push(interval);
    }

    pub fn take_seconds(&mut self) -> Seconds {
        std::mem::take(&mut self.seconds)
    }
}

fn seconds(from_ns: u64, to_ns: u64) -> f64 {
    to_ns.saturating_sub(from_ns) as f64 / SECOND_NS as f64
}

#[cfg(test)]
mod tests {
    use super::super::messages::NO_UTILIZATION;
    use super::*;

    fn ring(seconds: std::ops::Range<u64>) -> impl Iterator<Item = Interval> {
        seconds.map(|second| Interval {
            start_ns: second * SECOND_NS,
            end_ns: (second + 1) * SECOND_NS,
            reading: Ok(Reading { busy_percent: 25, memory_busy_percent: None }),
            method: Method::Ring,
        })
    }

    #[test]
    fn a_ring_that_is_read_again_adds_only_what_is_new() {
        let mut series = Series::new(10 * SECOND_NS, None);
        ring(0..14).for_each(|interval| series.add(interval));
        series.give_up(17 * SECOND_NS, "released");
        ring(7..21).chain(ring(23..27)).for_each(|interval| series.add(interval));
        assert!(series.unwritten.is_sorted_by(|a, b| a.end_ns <= b.start_ns));
        let Seconds { busy, idle, unobserved } = series.take_seconds();
        assert_eq!((busy, idle, unobserved), (3.0, 9.0, 5.0));
    }

    #[test]
    fn only_time_that_is_beyond_nvml_is_filled_in_and_only_once() {
        let mut series = Series::new(0, None);
        let beyond = |it| Interval { reading: Err(NO_UTILIZATION.into()), ..it };
        let all = ring(0..4).map(beyond).chain(ring(4..6)).chain(ring(6..9).map(beyond));
        all.for_each(|interval| series.add(interval));
        series.give_up(10 * SECOND_NS, "released");
        for known_ns in [3, 3, 8].map(|second| second * SECOND_NS) {
            let reading = Reading { busy_percent: 100, memory_busy_percent: None };
            series.settle(|waiting| {
                let end_ns = waiting.end_ns.min(known_ns);
                (waiting.start_ns < end_ns).then(|| Interval {
                    end_ns,
                    reading: Ok(reading),
                    ..waiting.clone()
                })
            });
        }
        series.settle(|waiting| Some(waiting.clone()));
        series.unwritten.sort_by_key(|interval| interval.start_ns);
        assert!(series.unwritten.is_sorted_by(|a, b| a.end_ns == b.start_ns));
        let Seconds { busy, idle, unobserved } = series.take_seconds();
        assert_eq!((busy, idle, unobserved), (6.5, 1.5, 2.0));
    }

    #[test]
    fn the_hole_after_an_outage_has_its_reason() {
        let mut series = Series::new(SECOND_NS, Some("no driver".into()));
        ring(5..6).chain(ring(8..9)).for_each(|interval| series.add(interval));
        let missing: Vec<_> = series.unwritten.iter().filter(|it| it.reading.is_err()).collect();
        assert_eq!(missing.len(), 1);
        assert_eq!((missing[0].start_ns, missing[0].end_ns), (SECOND_NS, 5 * SECOND_NS));
    }
}
