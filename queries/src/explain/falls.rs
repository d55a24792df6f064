//! Finds where one GPU's busy share falls well under its own recent level.

use std::collections::VecDeque;
use std::ops::Range;

/// A smaller busy share is no work.
pub const WORKING: f64 = 0.05;
pub const SHORTEST_SECONDS: f64 = 3.0;
const BASELINE_SECONDS: f64 = super::BASELINE_US as f64 / 1e6;
/// Of the level. A share under this is a fall.
const BAR: f64 = 2.0 / 3.0;

/// A second or minute that was observed.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub share: f64,
    pub run: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub struct Fall {
    pub readings: Range<usize>,
    /// The level before it, and the first reading of that. `None` if the readings begin idle.
    pub from: Option<(f64, usize)>,
}

pub fn falls(readings: &[Reading], step_seconds: f64) -> Vec<Fall> {
    let is_long = |range: &Range<usize>| range.len() as f64 * step_seconds >= SHORTEST_SECONDS;
    let mut index = readings.iter().take_while(|it| it.share < WORKING).count();
    let mut found =
        Vec::from_iter(is_long(&(0..index)).then_some(Fall { readings: 0..index, from: None }));
    let (mut recent, mut sum, mut run) = (VecDeque::new(), 0.0, None);
    while let Some(reading) = readings.get(index) {
        // Another run has a level of its own.
        if reading.share >= WORKING && reading.run.is_some() && reading.run != run {
            (recent, sum, run) = (VecDeque::new(), 0.0, reading.run);
        }
        let level = sum / recent.len().max(1) as f64;
        // A first burst is no level yet, and only a stop counts after it.
        let bar = level * BAR * (recent.len() as f64 / 5.0).min(1.0);
        if level >= WORKING && reading.share < bar {
            let (length, shortfall) = follow(&readings[index..], run, (level, bar), step_seconds);
            let range = index..index + length;
            if is_long(&range) && shortfall * step_seconds >= level {
                index = range.end;
                found.push(Fall { readings: range, from: Some((level, recent[0])) });
                continue;
            }
        }
        recent.push_back(index);
        sum += reading.share;
        if recent.len() as f64 * step_seconds > BASELINE_SECONDS {
            sum -= recent.pop_front().map_or(0.0, |old| readings[old].share);
        }
        index += 1;
    }
    found
}

/// How many readings the fall lasts, and their sum under the bar. It ends where that sum is
/// greatest, so a burst of work does not end it; a recovery that lasts does.
fn follow(
    readings: &[Reading],
    run: Option<&str>,
    (level, bar): (f64, f64),
    step_seconds: f64,
) -> (usize, f64) {
    let (mut sum, mut length, mut greatest) = (0.0, 0, 0.0);
    for (count, reading) in (1..).zip(readings) {
        if reading.share >= WORKING && reading.run.is_some() && reading.run != run {
            break;
        }
        sum += bar - reading.share;
        if sum > greatest {
            (length, greatest) = (count, sum);
        }
        let patience_seconds = (length as f64 * step_seconds / 4.0).clamp(3.0, 60.0);
        if sum <= 0.0 || (greatest - sum) * step_seconds > (level - bar) * patience_seconds {
            break;
        }
    }
    (length, greatest)
}

/// How many of these shares, which go from `first` to `last`, come before the change. A reading
/// that the change cuts counts in part.
pub fn edge(shares: &[f64], first: f64, last: f64) -> f64 {
    let part = |share: &f64| ((share - last) / (first - last)).clamp(0.0, 1.0);
    let sums = shares.iter().scan(0.0, |sum, share| {
        *sum += part(share) - 0.5;
        Some(*sum)
    });
    let (whole, _) =
        (1..).zip(sums).fold((0_usize, 0.0), |best, it| if it.1 > best.1 { it } else { best });
    let from = whole.saturating_sub(1);
    from as f64 + shares[from..shares.len().min(whole + 1)].iter().map(part).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pattern of percents, repeated for so many seconds.
    fn found(parts: &[(&[u8], usize)]) -> Vec<(usize, usize)> {
        let percents =
            parts.iter().flat_map(|(pattern, seconds)| pattern.iter().cycle().take(*seconds));
        let readings =
            Vec::from_iter(percents.map(|it| Reading { share: f64::from(*it) / 100.0, run: None }));
        falls(&readings, 1.0).iter().map(|fall| (fall.readings.start, fall.readings.end)).collect()
    }

    #[test]
    fn a_fall_is_judged_by_the_gpus_own_level() {
        assert_eq!(found(&[(&[95], 100), (&[30], 50), (&[95], 100)]), [(100, 150)]);
        assert_eq!(found(&[(&[30], 100), (&[0], 50)]), [(100, 150)]);
        assert_eq!(found(&[(&[0], 8), (&[90], 3), (&[0], 9)]), [(0, 8), (11, 20)]);
        assert_eq!(found(&[(&[95], 100), (&[75], 100)]), []);
        assert_eq!(found(&[(&[100, 20, 0, 40], 200)]), []);
        assert_eq!(found(&[(&[95], 100), (&[0], 2), (&[95], 100)]), []);
    }

    #[test]
    fn bursts_do_not_end_a_fall_and_a_recovery_does() {
        assert_eq!(found(&[(&[95], 100), (&[0, 0, 100, 0], 400), (&[95], 100)]), [(100, 500)]);
        assert_eq!(
            found(&[(&[95], 20), (&[0], 20), (&[95], 10), (&[0], 20)]),
            [(20, 40), (50, 70)]
        );
    }

    #[test]
    fn an_edge_is_placed_within_its_second() {
        assert_eq!(edge(&[1.0, 1.0, 0.25, 0.0], 1.0, 0.0), 2.25);
        assert_eq!(edge(&[1.0, 0.0, 1.0, 1.0, 0.75, 0.0], 1.0, 0.0), 4.75);
        assert_eq!(edge(&[0.0, 0.5, 1.0], 0.0, 1.0), 1.5);
    }
}
