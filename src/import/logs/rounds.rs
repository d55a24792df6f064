//! Tells GPUs apart by the order of their rows. nvidia-smi writes one row for each in a quick
//! round, and then sleeps.

use super::fields::Field;
use super::sorter::Reading;
use super::stamp::SECOND_US;

pub const MOST_GPUS: usize = 16;
/// The time from one row of a round to the next is seldom over a few milliseconds.
const QUICK_US: i64 = 50_000;
const SLOW_US: i64 = 400_000;
const MINUTE_US: i64 = 60 * SECOND_US;

/// A reading whose `gpu` is still the number of a card.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub reading: Reading,
    pub line: u64,
    pub is_named: bool,
    /// As the row after a header does.
    pub begins_round: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Rounds {
    pub size: usize,
    /// Why it may be wrong.
    pub doubt: Option<&'static str>,
    /// A step of time that ends a round, even a short one.
    pause_us: i64,
    /// The time and place of the last row.
    last: Option<(i64, usize)>,
}

impl Rounds {
    /// From the first rows, which must not be none.
    pub fn learn(rows: &[Row], given: Option<usize>) -> Self {
        let steps: Vec<_> =
            rows.windows(2).map(|pair| (pair[1].reading.us - pair[0].reading.us).abs()).collect();
        let mut sorted = steps.clone();
        sorted.sort_unstable();
        let pause = |size| pause_us(rows, &steps, &sorted, size);
        let is_one_round = rows.len() <= MOST_GPUS
            && steps.iter().all(|step| *step < QUICK_US)
            && rows[0].reading.us > 0
            && rows[1..].iter().all(|row| !row.begins_round);
        let by_values =
            |fields| (2..=MOST_GPUS).find(|size| values_repeat(rows, &steps, *size, fields));
        let has_times = steps.iter().any(|step| *step > 0);
        let in_minutes = has_times && steps.contains(&0) && is_in(MINUTE_US, rows);
        let doubt =
            in_minutes.then_some("times in whole minutes do not show how many GPUs there are");
        let with = |size, pause_us| Self { size, doubt, pause_us, last: None };
        let sure = given
            .or(is_one_round.then_some(rows.len()))
            .or_else(|| by_values([Field::Temperature, Field::MemoryUsed]));
        let likely = || {
            let size = (2..=MOST_GPUS).rev().find(|size| pause(*size).is_some());
            let size =
                size.or_else(|| has_times.then(|| by_values([Field::Busy, Field::Power]))?);
            // A spreadsheet cuts off the seconds of a GPU that is polled every 4, 5, 6 or 10.
            size.filter(|size| !(in_minutes && [6, 10, 12, 15].contains(size)))
        };
        let size = sure.or_else(likely).unwrap_or(1);
        match burst_size(&steps, size).filter(|_| sure.is_none()) {
            Some(size) => with(size, QUICK_US),
            None => with(size, pause(size).unwrap_or(i64::MAX)),
        }
    }

    /// The row's place in its round, and whether the round before it was short.
    pub fn place(&mut self, row: &Row) -> (usize, bool) {
        let (place, was_short) = match self.last {
            Some((us, place)) if place + 1 < self.size => {
                let is_new = row.begins_round || (row.reading.us - us).abs() >= self.pause_us;
                (if is_new { 0 } else { place + 1 }, is_new)
            }
            _ => (0, false),
        };
        self.last = Some((row.reading.us, place));
        (place, was_short)
    }
}

/// Whether all times are whole multiples of `unit_us`.
fn is_in(unit_us: i64, rows: &[Row]) -> bool {
    rows.iter().all(|row| row.reading.us % unit_us == 0)
}

/// A divisor of `size`, if most rows come in quick bursts of that many. Two loggers whose phases
/// drift are at times so close that their rounds look like one.
fn burst_size(steps: &[i64], size: usize) -> Option<usize> {
    let bursts = || steps.split(|step| *step >= QUICK_US).map(|inner| inner.len() + 1);
    let holds_most =
        |part: &usize| bursts().filter(|it| it == part).sum::<usize>() * 3 > steps.len() * 2;
    (2..size).filter(|part| size.is_multiple_of(*part)).find(holds_most)
}

/// The step that divides the rows into steady rounds, many of which have `size` rows.
fn pause_us(rows: &[Row], steps: &[i64], sorted: &[i64], size: usize) -> Option<i64> {
    if size < 2 || rows.len() <= size {
        return None;
    }
    // One step in `size` would be a sleep. This is the median of those.
    let sleep_us = sorted[sorted.len() - 1 - sorted.len() / (2 * size)];
    let pause_us = (sleep_us / 2).max(1);
    // Of each round, its rows and its longest step.
    let mut rounds = vec![(1, 0)];
    for (row, &step) in rows[1..].iter().zip(steps) {
        if row.begins_round || step >= pause_us {
            rounds.push((1, 0));
        } else {
            let last = rounds.last_mut()?;
            *last = (last.0 + 1, last.1.max(step));
        }
    }
    rounds.pop_if(|last| last.0 < size);
    let sizes: Vec<_> = rounds.iter().map(|round| round.0).collect();
    let mut inner: Vec<_> = rounds.iter().filter(|it| it.0 == size).map(|it| it.1).collect();
    inner.sort_unstable();
    let (full, inner_us) = (inner.len(), *inner.get(inner.len() / 2)?);
    let changes = sizes.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let is_steady = changes * 5 <= sizes.len() && changes <= full;
    let is_coarse = sleep_us > 0 && is_in(SECOND_US, rows);
    // However many rows are lost, nothing else comes in bursts as sharp as these.
    let is_clear = !is_coarse && inner_us * 20 <= sleep_us && full * 2 > sizes.len();
    let fits = full * 20 > sizes.len()
        && (is_steady || is_clear)
        && (inner_us == 0 || inner_us * 3 <= sleep_us)
        && inner_us <= if full > 2 { SLOW_US } else { QUICK_US };

    // One GPU that is polled often looks the same, if the times are in whole seconds.
    let is_one_gpu = || {
        let fields = [Field::Busy, Field::Temperature, Field::MemoryUsed, Field::Power];
        let [near, far] = [1, size].map(|lag| mean(distances(rows, lag, &fields)));
        let pairs = || distances(rows, 1, &fields).zip(steps);
        let [within, between] = [true, false]
            .map(|is_inner| mean(pairs().filter(|it| (*it.1 == 0) == is_inner).map(|it| it.0)));
        let is_uneven = sleep_us == SECOND_US && changes * 50 > sizes.len();
        far >= 0.8 * near && (is_uneven || far > 1.2 * near && within * 2.0 >= between)
    };
    (fits && !(is_coarse && is_one_gpu())).then_some(pause_us)
}

/// Whether each row is much more like the one `size` before it than like its neighbour, in a log
/// whose times allow rounds of that size.
fn values_repeat(rows: &[Row], steps: &[i64], size: usize, fields: [Field; 2]) -> bool {
    let [near, far] = [1, size].map(|lag| mean(distances(rows, lag, &fields)));
    let [within, between] = [false, true].map(|is_last| {
        let steps = steps.iter().enumerate().filter(|(at, _)| (at % size == size - 1) == is_last);
        mean(steps.map(|(_, step)| *step as f64))
    });
    let others = steps.chunks_exact(size).flat_map(|round| &round[..size - 1]);
    let has_inner_sleeps =
        others.filter(|step| **step as f64 > 0.8 * between).count() * 20 > steps.len();
    // GPUs that are alike in pairs repeat within a round, where no sleep comes between the pairs.
    let ends = steps.chunks_exact(size).map(|round| round[size - 1] as f64);
    let quick_ends = ends.filter(|step| *step <= 3.0 * within + 1000.0 && step * 10.0 < between);
    let lacks_sleeps = quick_ends.count() * 4 * size > steps.len() && !is_in(SECOND_US, rows);
    let has_rhythm = between >= 1.2 * within && !has_inner_sleeps && !lacks_sleeps;
    rows.len() >= 3 * size && far * 4.0 < near && has_rhythm
}

/// How unlike each row is to the one `lag` after it.
fn distances(rows: &[Row], lag: usize, fields: &[Field]) -> impl Iterator<Item = f64> {
    rows.iter().zip(rows.iter().skip(lag)).map(
        move |(Row { reading: a, .. }, Row { reading: b, .. })| {
            let apart = |field: &Field| {
                let unit = match field {
                    Field::MemoryUsed => 100.0,
                    Field::Power => 2000.0,
                    _ => 1.0,
                };
                f64::from(a.values[*field as usize].abs_diff(b.values[*field as usize])) / unit
            };
            fields.iter().map(apart).sum::<f64>() + if a.gpu == b.gpu { 0.0 } else { 100.0 }
        },
    )
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of a round, where `row` gives each row's milliseconds and memory.
    fn size(count: i64, row: impl Fn(i64) -> (i64, i64)) -> usize {
        let rows = (0..count).map(row).map(|(ms, memory)| {
            let mut values = [-1; Field::MEASURES];
            values[Field::MemoryUsed as usize] = memory as i32;
            let reading = Reading { us: (1_700_000_000_000 + ms) * 1000, gpu: 0, values };
            Row { reading, line: 0, is_named: false, begins_round: false }
        });
        Rounds::learn(&rows.collect::<Vec<_>>(), None).size
    }

    #[test]
    fn several_gpus_show_in_the_rhythm_or_in_the_values() {
        assert_eq!(size(400, |at| (at / 4 * 1003 + at % 4, 0)), 4);
        assert_eq!(size(803, |at| (at / 8 * 292 + at % 8 * 24, 0)), 8);
        assert_eq!(size(400, |at| (at / 2 * 1000, at / 2)), 2, "in whole seconds, in step");
        assert_eq!(size(8, |at| (at * 20, 0)), 8, "one sample");
        assert_eq!(size(400, |at| (at / 4 * 340 + at % 4 * 60, at % 4 * 900)), 4, "slow queries");
        assert_eq!(size(400, |at| (at / 4 * 1000 + at % 4, at % 2 * 900)), 4, "in pairs");
        assert_eq!(size(360, |at| (at / 6 * 60_000 + at % 6 / 2 * 1000 + at % 2, 0)), 2, "bursts");
        let mut starts = Vec::from_iter((0..500).flat_map(|at| [at * 1001, 300 + at * 1004]));
        starts.sort_unstable();
        assert_eq!(size(4000, |at| (starts[at as usize / 4] + at % 4, 0)), 4, "two loggers");
        assert_eq!(size(400, |at| (40_000 + at / 8 * 60_000, 0)), 8, "in whole minutes");
        let losing = |at| at + at / 11;
        assert_eq!(size(400, |at| (losing(at) / 4 * 1000 + losing(at) % 4, 0)), 4, "lost rows");
        let dropping_out = |at| if at < 120 { at / 4 * 1000 } else { (at - 30) / 3 * 1000 };
        assert_eq!(size(420, |at| (dropping_out(at) + 1, 0)), 4);
    }

    #[test]
    fn one_gpu_stays_one() {
        assert_eq!(size(1, |_| (0, 0)), 1);
        assert_eq!(size(400, |at| (at * 10 + at % 3, 0)), 1);
        assert_eq!(size(400, |at| (at * 1000, at % 2 * 900)), 1, "a regular load");
        assert_eq!(size(30, |at| (at * 1000 + at / 10 * 600_000, 0)), 1, "gaps");
        assert_eq!(size(400, |at| (at * 530 / 1000 * 1000, 0)), 1, "twice a second, nearly");
        assert_eq!(size(400, |at| (at / 2 * 1000, at * 50)), 1, "twice a second");
        assert_eq!(size(400, |at| (at / 2 * 1000 + at % 2 * 300, 0)), 1, "two loggers");
        assert_eq!(size(600, |at| (40_000 + at / 12 * 60_000, 0)), 1, "cut to minutes");
    }
}
