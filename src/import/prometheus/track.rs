//! For how long a sample holds: until the next, unless that is late.

use std::ops::Range;

use anyhow::Result;

use super::archive::Series;
use super::fields::Field;

const LONE_SAMPLE_US: i64 = 1_000_000;
/// Prometheus's own look-back. Two or three samples do not show what interval is usual.
const LONGEST_GUESS_US: i64 = 300_000_000;
const NEIGHBOURS: usize = 8;

/// The time for which each sample holds. `times` are in order, and distinct.
pub fn holds(times: &[i64]) -> Vec<Range<i64>> {
    let steps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let mut near = Vec::new();
    let hold = |(at, &start): (usize, &i64)| {
        let step = steps.get(at).copied();
        // Nearly always, and far cheaper.
        if at >= 2 && steps.get(at - 2..at + 3).is_some_and(is_steady) {
            return start..times[at + 1];
        }
        near.clear();
        near.extend(&steps[at.saturating_sub(NEIGHBOURS)..steps.len().min(at + NEIGHBOURS)]);
        near.sort_unstable();
        // Not the median, since the samples of an HA pair come in short and long steps by turns.
        let usual = match near.len() {
            0 => LONE_SAMPLE_US,
            1 | 2 => LONGEST_GUESS_US.min(near[0]),
            count => near[(count - 1) * 3 / 4],
        };
        start..start + step.filter(|step| *step <= usual * 7 / 4).unwrap_or(usual)
    };
    times.iter().enumerate().map(hold).collect()
}

fn is_steady(steps: &[i64]) -> bool {
    steps.iter().all(|step| step.abs_diff(steps[0]) <= steps[0] as u64 / 8)
}

/// One field of one device, out of all the series that give it.
pub struct Track {
    holds: Vec<Range<i64>>,
    values: Vec<Option<i64>>,
}

impl Track {
    pub fn read<'a>(
        field: Field,
        series: impl Iterator<Item = &'a Series>,
        times: &Range<i64>,
    ) -> Result<Self> {
        let mut samples = Vec::new();
        for series in series {
            let points = series.points(times)?.into_iter();
            samples.extend(points.map(|point| (point.us, field.convert(point.value))));
        }
        // A shared device has a series for each pod, with its whole value or with a part.
        samples.sort_by_key(|&(us, value)| (us, std::cmp::Reverse(value)));
        samples.dedup_by_key(|(us, _)| *us);
        let (times, values): (Vec<_>, _) = samples.into_iter().unzip();
        Ok(Self { holds: holds(&times), values })
    }

    /// `None` if no sample holds at that time, and `Some(None)` if one without a value does.
    pub fn sample_at(&self, us: i64) -> Option<Option<i64>> {
        let at = self.holds.partition_point(|hold| hold.end <= us);
        self.holds.get(at)?.contains(&us).then(|| self.values[at])
    }

    pub fn at(&self, us: i64) -> Option<i64> {
        self.sample_at(us).flatten()
    }

    pub fn values(&self) -> impl Iterator<Item = (i64, i64)> {
        let samples = self.holds.iter().zip(&self.values);
        samples.filter_map(|(hold, value)| Some((hold.start, (*value)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::import::prometheus::archive::joined;

    fn covered(seconds: impl IntoIterator<Item = i64>) -> Vec<(i64, i64)> {
        let mut times: Vec<_> = seconds.into_iter().map(|second| second * 1_000_000).collect();
        times.sort();
        let spans = joined(holds(&times));
        spans.iter().map(|span| (span.start / 1_000_000, span.end / 1_000_000)).collect()
    }

    #[test]
    fn a_sample_is_not_stretched_over_a_missed_scrape() {
        let every = |step, times: Range<i64>| times.step_by(step);
        assert_eq!(covered([5]), [(5, 6)]);
        assert_eq!(covered([0, 86_400]), [(0, 300), (86_400, 86_700)]);
        assert_eq!(covered(every(3600, 0..36_000)), [(0, 36_000)]);
        assert_eq!(covered(every(15, 0..600).filter(|at| *at != 300)), [(0, 300), (315, 600)]);
        assert_eq!(covered(every(15, 0..600).chain(every(60, 600..3000))), [(0, 3000)]);
        assert_eq!(covered(every(15, 0..900).chain(every(15, 1..300))), [(0, 900)]);
    }
}
