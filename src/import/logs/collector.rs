//! Takes rows in the order of the file: drops stray ones, finds each one's GPU, and keeps them.

use anyhow::Result;

use super::days::Days;
use super::fields::Field;
use super::gpus::Gpus;
use super::notes::Notes;
use super::rounds::{MOST_GPUS, Rounds, Row};
use super::sorter::Sorter;
use super::stamp::HOUR_US;
use crate::import::store::Fingerprint;

/// How many rows show the size of a round.
const STUDIED_ROWS: usize = 4096;
/// Shared between the hosts of a log.
const ALL_STUDIED_ROWS: usize = 64 * STUDIED_ROWS;

/// The rows of one host, which come in rounds whatever other hosts write between them.
#[derive(Default)]
struct Lane {
    studied: Vec<Row>,
    rounds: Option<Rounds>,
    earlier_size: Option<usize>,
    rows_since_header: usize,
    /// In a log without times.
    now_us: i64,
}

#[derive(Default)]
pub struct Collector {
    pub gpus: Gpus,
    pub notes: Notes,
    pub sorter: Sorter,
    /// Of the readings and not of the bytes, so that a log is the same one after gzip or dos2unix.
    /// Once it is finished.
    pub fingerprint: Fingerprint,
    pub rows: u64,
    /// Once it is finished. Readings outside it are strays.
    pub extent_us: Option<(i64, i64)>,
    days: Days,
    /// Whether labels before the lines name hosts.
    pub has_labels: bool,
    /// Whether any GPU's values change.
    pub has_changes: bool,
    /// Rows that follow their GPU's last one by no round step, or differ from it in power.
    noisy_rows: u64,
    /// Rows whose utilization is far from their GPU's last one, and near the one before.
    swinging_rows: u64,
    /// The most GPUs that the order of rows has told apart.
    pub ordered_gpus: usize,
    /// Why that number may be wrong.
    pub doubt: Option<&'static str>,
    /// `--gpus`.
    pub round_size: Option<usize>,
    /// For a log without times: from one round to the next.
    pub tick_us: Option<i64>,
    /// The last row, until the next shows that its time is no stray; and the time before it.
    held: Option<Row>,
    before_us: Option<i64>,
    lanes: Vec<Lane>,
}

impl Collector {
    pub fn push(&mut self, row: Row) -> Result<()> {
        let Some(held) = self.held.replace(row) else { return Ok(()) };
        // A splice can leave a valid time that is years off, and all between would be a gap.
        let (us, next_us) = (held.reading.us, row.reading.us);
        let is_stray = self.before_us.is_some_and(|before_us| {
            let off_us = (us - before_us.max(next_us)).max(before_us.min(next_us) - us);
            off_us > HOUR_US && off_us > 100 * (next_us - before_us).abs()
        });
        if is_stray {
            self.notes.skip("a time far from those of both neighbours", 1, held.line, b"");
            return Ok(());
        }
        self.before_us = Some(us);
        self.order(held)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.held.take().map(|row| self.order(row)).transpose()?;
        (0..self.lanes.len()).try_for_each(|host| self.release(host))?;
        self.fingerprint = self.sorter.fingerprint()?;
        if let Some((extent_us, rows)) = self.days.extent(&mut self.notes) {
            (self.extent_us, self.rows) = (Some(extent_us), rows);
        }
        Ok(())
    }

    /// Whether no other host can have logged these very rows, as two idle ones can in whole seconds.
    pub fn is_distinctive(&self) -> bool {
        self.noisy_rows * 2 >= self.rows.min(20)
    }

    /// Whether it looks like two GPUs under one name, as when two hosts write to one file.
    pub fn is_mixed(&self) -> bool {
        self.swinging_rows >= 20 && self.swinging_rows * 2 > self.rows
    }

    fn order(&mut self, row: Row) -> Result<()> {
        let host = self.gpus.host(row.reading.gpu);
        self.lanes.resize_with(self.lanes.len().max(host + 1), Lane::default);
        let most_rows = STUDIED_ROWS.min(ALL_STUDIED_ROWS / self.lanes.len());
        // A logger that was started again may see other GPUs.
        if row.begins_round && std::mem::take(&mut self.lanes[host].rows_since_header) > MOST_GPUS {
            self.release(host)?;
            let lane = &mut self.lanes[host];
            lane.earlier_size = lane.rounds.take().map(|rounds| rounds.size);
        }
        let lane = &mut self.lanes[host];
        lane.rows_since_header += 1;
        if row.is_named {
            return self.keep(row, host, 0);
        }
        lane.studied.push(row);
        if lane.rounds.is_some() || lane.studied.len() >= most_rows {
            self.release(host)?;
        }
        Ok(())
    }

    fn release(&mut self, host: usize) -> Result<()> {
        let lane = &mut self.lanes[host];
        if lane.studied.is_empty() {
            return Ok(());
        }
        let mut rows = std::mem::take(&mut lane.studied);
        // So few rows cannot show that the number of GPUs has changed.
        let size = self.round_size.or(lane.earlier_size.filter(|_| rows.len() <= 2 * MOST_GPUS));
        let mut rounds = lane.rounds.unwrap_or_else(|| Rounds::learn(&rows, size));
        self.ordered_gpus = self.ordered_gpus.max(rounds.size);
        self.doubt = self.doubt.or(rounds.doubt);
        for row in rows.drain(..) {
            let (place, was_short) = rounds.place(&row);
            let what = "rounds that lack a GPU, taken to lack the last";
            self.notes.remark(what, was_short.into(), || format!("line {}", row.line - 1));
            self.keep(row, host, place)?;
        }
        rows.shrink_to(MOST_GPUS);
        (self.lanes[host].studied, self.lanes[host].rounds) = (rows, Some(rounds));
        Ok(())
    }

    fn keep(
        &mut self,
        Row { mut reading, line, .. }: Row,
        host: usize,
        place: usize,
    ) -> Result<()> {
        reading.gpu = self.gpus.gpu(reading.gpu, place, line);
        let seen = &mut self.gpus.seen[reading.gpu as usize];
        if let Some(tick_us) = self.tick_us {
            let now_us = &mut self.lanes[host].now_us;
            *now_us += if seen.last_us == *now_us { tick_us } else { 0 };
            reading.us = *now_us;
        }
        let us = reading.us;
        let what = "rows whose time goes backwards, put in order";
        self.notes.remark(what, (us < seen.last_us).into(), || format!("line {line}"));
        let (step_us, power) = (us - seen.last_us.max(0), Field::Power as usize);
        let has_new_power = reading.values[power] != seen.last_values[power];
        let is_noisy = step_us % 10_000 != 0 || seen.rows > 0 && has_new_power;
        let [busy, last] = [reading.values, seen.last_values].map(|it| it[Field::Busy as usize]);
        let earlier = std::mem::replace(&mut seen.earlier_busy, last);
        self.swinging_rows += u64::from(busy.abs_diff(last) >= 30 && busy.abs_diff(earlier) <= 10);
        self.has_changes |= seen.rows > 0 && reading.values != seen.last_values;
        (seen.rows, seen.last_us, seen.last_values) = (seen.rows + 1, us, reading.values);

        self.rows += 1;
        self.noisy_rows += u64::from(is_noisy);
        self.days.add(us, line);
        self.sorter.push(reading)
    }
}
