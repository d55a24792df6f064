//! Turns one host's readings, in the order of time, into intervals.
//!
//! A reading holds until its GPU's next one, unless the step between them is a gap. So the last
//! reading before a gap or the end only marks it; one that stands alone holds for a second.

use std::collections::VecDeque;

use anyhow::Result;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::Gap;

use super::fields::Field;
use super::notes::Notes;
use super::sorter::Reading;
use super::stamp::SECOND_US;
use crate::import::series::{Sample, State};
use crate::import::store::Recording;

/// The rows of one round are taken to be of one moment.
const ROUND_US: i64 = SECOND_US / 2;
/// A step up to the first is never a gap, and one over the last always is. Up to the second, a
/// script may well have been busy with its own work.
const SHORT_US: i64 = 5 * SECOND_US;
const PLAIN_US: i64 = 90 * SECOND_US;
const LONG_US: i64 = 75 * 60 * SECOND_US;
/// How many steps on each side show the rhythm, which can change within a log.
const NEIGHBOURS: usize = 8;
/// Equal samples are joined up to this length.
const JOINED_US: i64 = 60 * SECOND_US;

/// Whether a step is over three times as long as most steps near it. The rest of them may be as
/// long, as at a change of rhythm, or where two loggers write in turn. A plain step that recurs
/// belongs to an uneven rhythm, unless it is out of all proportion to that.
fn is_gap(step_us: i64, neighbours: impl Iterator<Item = i64> + Clone) -> bool {
    if step_us <= SHORT_US {
        return false;
    }
    let alike = neighbours.clone().filter(|other| other * 3 >= step_us).count();
    let tiny = neighbours.clone().filter(|other| other * 15 < step_us).count();
    let count = neighbours.count();
    let is_rare = alike * 8 < count * 3;
    match step_us {
        ..=PLAIN_US => is_rare && (alike < 2 || tiny * 2 > count),
        _ => is_rare || alike == 0 || step_us > LONG_US,
    }
}

/// The readings of one GPU at one time.
struct Point {
    reading: Reading,
    /// The number of its round, whose time `reading` has taken; and its own time.
    round: u64,
    logged_us: i64,
    busy_sum: i64,
    busy_count: i64,
}

#[derive(Default)]
struct Track {
    series: usize,
    /// Those whose ends are still open.
    points: VecDeque<Point>,
    past_steps: VecDeque<i64>,
    /// Whether the point before the first of `points` held up to it.
    is_joined: bool,
    sample: Option<Sample>,
    state_second: Option<i64>,
}

pub struct Spans<'a> {
    pub recording: Recording<'a>,
    tracks: Vec<Track>,
    /// How long a last reading holds, where rows count time and do not tell it.
    tick_us: Option<i64>,
    round: u64,
    round_us: i64,
    last_gap_round: u64,
}

impl<'a> Spans<'a> {
    pub fn new(recording: Recording<'a>, tick_us: Option<i64>) -> Self {
        Self { recording, tracks: Vec::new(), tick_us, round: 0, round_us: 0, last_gap_round: 0 }
    }

    /// Returns the GPU's number for [`Self::push`].
    pub fn track(&mut self, uuid: &str) -> usize {
        self.tracks.push(Track { series: self.recording.series(uuid), ..Track::default() });
        self.tracks.len() - 1
    }

    pub fn push(&mut self, gpu: usize, mut reading: Reading, notes: &mut Notes) -> Result<()> {
        let points = &mut self.tracks[gpu].points;
        let logged_us = reading.us;
        let is_next = |last: &Point| last.round == self.round && last.logged_us < logged_us;
        if points.back().is_some_and(is_next) || logged_us - self.round_us > ROUND_US {
            (self.round, self.round_us) = (self.round + 1, reading.us);
        }
        reading.us = self.round_us;
        let busy = reading.get(Field::Busy);
        let (busy_sum, busy_count) = (busy.unwrap_or(0).into(), busy.is_some().into());
        notes.remark(
            "rows without a utilization, unobserved",
            busy.is_none().into(),
            at(reading.us),
        );
        match points.back_mut() {
            Some(last) if last.round == self.round => {
                last.busy_sum += busy_sum;
                last.busy_count += busy_count;
                notes.remark("rows that repeat a GPU's time, averaged", 1, at(reading.us));
            }
            _ => points.push_back(Point {
                reading,
                round: self.round,
                logged_us,
                busy_sum,
                busy_count,
            }),
        }
        if points.len() > NEIGHBOURS + 1 { self.settle(gpu, notes) } else { Ok(()) }
    }

    pub fn finish(&mut self, notes: &mut Notes) -> Result<()> {
        for gpu in 0..self.tracks.len() {
            if let Some(Point { reading, round, .. }) = self.tracks[gpu].points.back() {
                let is_early = round + 2 < self.round && reading.us + SHORT_US < self.round_us;
                notes.remark(
                    "GPUs whose rows end early, unobserved",
                    is_early.into(),
                    at(reading.us),
                );
            }
            while !self.tracks[gpu].points.is_empty() {
                self.settle(gpu, notes)?;
            }
            let Track { series, sample, .. } = &mut self.tracks[gpu];
            sample.take().map(|sample| self.recording.add_sample(*series, sample)).transpose()?;
        }
        Ok(())
    }

    /// Gives a GPU's oldest point its end.
    fn settle(&mut self, gpu: usize, notes: &mut Notes) -> Result<()> {
        let track = &mut self.tracks[gpu];
        let Some(point) = track.points.pop_front() else { return Ok(()) };
        let (us, points) = (point.reading.us, &track.points);
        let next = points.front().map(|next| (next.reading.us, next.round));
        let steps =
            points.iter().zip(points.iter().skip(1)).map(|(a, b)| b.reading.us - a.reading.us);
        let neighbours = track.past_steps.iter().copied().chain(steps);
        let held = next.filter(|(next_us, _)| !is_gap(next_us - us, neighbours));
        let end_us = match (held, self.tick_us) {
            (Some((next_us, _)), _) => next_us,
            (None, Some(tick_us)) => us + tick_us,
            (None, None) => us + if track.is_joined { 0 } else { SECOND_US },
        };
        track.is_joined = held.is_some();
        if let Some((next_us, next_round)) = next {
            track.past_steps.truncate(NEIGHBOURS - 1);
            track.past_steps.push_front(next_us - us);
            let is_pause = next_round == point.round + 1;
            if end_us < next_us && !is_pause {
                notes.remark("gaps of a single GPU, unobserved", 1, at(end_us));
            } else if end_us < next_us && point.round > self.last_gap_round {
                self.last_gap_round = point.round;
                notes.remark("gaps, unobserved", 1, at(end_us));
                let (ts, end_ts) = (Timestamp(end_us), Timestamp(next_us));
                self.recording.add(Gap { ts, end_ts, reason: "a gap in the log".into() })?;
            }
        }
        if end_us > us {
            track.add_sample(&point, end_us, &mut self.recording)?;
            track.add_state(&point.reading, &mut self.recording)?;
        }
        Ok(())
    }
}

impl Track {
    fn add_sample(&mut self, point: &Point, end_us: i64, recording: &mut Recording) -> Result<()> {
        let Point { reading, busy_sum, busy_count, .. } = point;
        let mean = (busy_sum + busy_count / 2).checked_div(*busy_count);
        let busy_percent = mean.map_or(reading.values[Field::Busy as usize], |mean| mean as i32);
        let memory_busy_percent =
            reading.get(Field::MemoryBusy).filter(|percent| *percent <= 100).unwrap_or(-1);
        let (ts, end_ts) = (Timestamp(reading.us), Timestamp(end_us));
        if let Some(last) = &mut self.sample
            && (last.end_ts, last.busy_percent, last.memory_busy_percent)
                == (ts, busy_percent, memory_busy_percent)
            && end_us - last.ts.0 <= JOINED_US
        {
            last.end_ts = end_ts;
            return Ok(());
        }
        let sample = Sample { ts, end_ts, busy_percent, memory_busy_percent };
        self.sample.replace(sample).map_or(Ok(()), |last| recording.add_sample(self.series, last))
    }

    /// At most one a second, as the agent has them.
    fn add_state(&mut self, reading: &Reading, recording: &mut Recording) -> Result<()> {
        let second = Some(reading.us / SECOND_US);
        let is_empty = reading.values[Field::MemoryUsed as usize..].iter().all(|value| *value < 0);
        if is_empty || std::mem::replace(&mut self.state_second, second) == second {
            return Ok(());
        }
        let value = |field| reading.values[field as usize];
        let state = State {
            ts: Timestamp(reading.us),
            memory_used_mib: value(Field::MemoryUsed),
            power_mw: value(Field::Power),
            temperature_c: value(Field::Temperature),
            sm_clock_mhz: value(Field::SmClock),
            memory_clock_mhz: value(Field::MemoryClock),
            clock_event_reasons: value(Field::ClockReasons),
        };
        recording.add_state(self.series, state)
    }
}

fn at(us: i64) -> impl FnOnce() -> String {
    move || Timestamp(us).to_jiff().strftime("%F %T UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_long_for_its_own_part_of_the_log() {
        let judge = |seconds: i64, around: &[i64]| {
            is_gap(seconds * SECOND_US, around.iter().map(|seconds| seconds * SECOND_US))
        };
        assert!(judge(6, &[1; 16]) && judge(200, &[60; 16]) && judge(600, &[1]));
        assert!(!judge(4, &[1; 16]) && !judge(120, &[60; 16]) && !judge(3600, &[3600; 4]));
        assert!(!judge(60, &[[1; 8], [60; 8]].concat()), "a change of rhythm");
        assert!(!judge(10, &[1, 1, 1, 10].repeat(4)), "an uneven rhythm");
        assert!(judge(600, &[1, 1, 1, 600].repeat(4)), "bursts");
        assert!(judge(81, &[1, 1, 1, 81].repeat(4)), "a logger around each short job");
        assert!(!judge(60, &[]) && judge(600, &[]) && judge(86_400, &[86_400; 4]));
    }
}
