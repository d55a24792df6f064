//! Turns a log's times into UTC, in the order in which they were written.

use jiff::civil::{Date, date};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use whyidle_pipeline::Timestamp;

use super::stamp::{DAY_US, DateOrder, Day, SECOND_US, Stamp};
use crate::import::host_names;

/// Zones change their offsets only at multiples of this.
const QUARTER_US: i64 = 900 * SECOND_US;
/// The days from a spreadsheet's day zero to 1970.
const SERIAL_1970: f64 = 25_569.0;

/// How a log tells the time. A row that tells it in another way is damaged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notation {
    Dated {
        is_year_last: bool,
    },
    /// Seconds since 1970, or thousandths of them, and so on.
    Epoch,
    /// A spreadsheet's days.
    Serial,
    Cyclic {
        period_us: i64,
    },
    /// From an unknown start, in units of so many microseconds.
    Elapsed(f64),
    Absent,
}

impl Notation {
    pub fn of(stamp: Stamp, unit_us: f64) -> Self {
        match stamp {
            Stamp::Dated { day, .. } => Self::Dated { is_year_last: day.usual_order.is_some() },
            Stamp::Cyclic { period_us, .. } => Self::Cyclic { period_us },
            Stamp::Number(number) if epoch_us(number).is_some() => Self::Epoch,
            Stamp::Number(_) => Self::Elapsed(unit_us),
        }
    }

    pub fn has_dates(self) -> bool {
        matches!(self, Self::Dated { .. } | Self::Epoch | Self::Serial)
    }
}

fn epoch_us(number: f64) -> Option<i64> {
    let in_us = [1e6, 1e3, 1.0, 1e-3].map(|scale| number * scale);
    in_us.into_iter().find(|us| (1e15..4e15).contains(us)).map(|us| us.round() as i64)
}

pub struct Clock {
    zone: TimeZone,
    /// For dates that end in their year. The first such date sets it, unless it was given.
    pub order: Option<DateOrder>,
    /// How often the dates spoke for each order.
    pub votes: [u64; 2],
    pub has_used_zone: bool,
    /// Rows in the hour that the zone skips in spring, and in the second round of autumn's.
    pub impossible_rows: u64,
    pub repeated_rows: u64,
    last_us: Option<i64>,
    day: Option<(Day, Option<i64>)>,
    offset: Option<(i64, AmbiguousOffset)>,
}

impl Clock {
    pub fn new(zone: &TimeZone, order: Option<DateOrder>) -> Self {
        Self {
            zone: zone.clone(),
            order,
            votes: [0; 2],
            has_used_zone: false,
            impossible_rows: 0,
            repeated_rows: 0,
            last_us: None,
            day: None,
            offset: None,
        }
    }

    /// UTC microseconds; or, for a notation without dates, microseconds from an unknown moment.
    pub fn read(&mut self, stamp: Stamp, notation: Notation) -> Option<i64> {
        let us = match (stamp, notation) {
            (Stamp::Dated { day, us, offset_us }, _) if Notation::of(stamp, 0.0) == notation => {
                let local_us = self.midnight_us(day)? + us;
                offset_us.map_or_else(|| self.utc_us(local_us), |offset_us| local_us - offset_us)
            }
            (Stamp::Cyclic { us, period_us }, _) if Notation::of(stamp, 0.0) == notation => {
                // A long step back is the next day, and a short one a step of the clock.
                let floor_us = self.last_us.map_or(0, |last_us| last_us - period_us / 12);
                floor_us + (us - floor_us).rem_euclid(period_us)
            }
            (Stamp::Number(number), Notation::Epoch) => epoch_us(number)?,
            (Stamp::Number(days @ 36_526.0..73_000.0), Notation::Serial) => {
                self.utc_us(((days - SERIAL_1970) * 86_400_000.0).round() as i64 * 1000)
            }
            (Stamp::Number(count @ 0.0..1e12), Notation::Elapsed(unit_us)) => {
                (count * unit_us).round() as i64
            }
            _ => return None,
        };
        Some(*self.last_us.insert(us))
    }

    fn midnight_us(&mut self, day: Day) -> Option<i64> {
        let last = match self.day {
            Some((last, us)) if last == day => return us,
            other => other.map(|(last, _)| last),
        };
        let mut order = DateOrder::Mdy;
        if let Some(usual) = day.usual_order {
            order = *self.order.get_or_insert(usual);
            self.vote(day, last);
        }
        let days = in_order(day, order).map(|day| day.duration_since(date(1970, 1, 1)).as_secs());
        self.day.insert((day, days.map(|seconds| seconds * SECOND_US))).1
    }

    /// An order wins if only it gives a date at all, or the day after the last.
    fn vote(&mut self, day: Day, last: Option<Day>) {
        let [dmy, mdy] = [DateOrder::Dmy, DateOrder::Mdy].map(|order| {
            let before = in_order(day, order)?.yesterday().ok();
            Some(before == last.and_then(|last| in_order(last, order)))
        });
        self.votes[DateOrder::Dmy as usize] += u64::from(dmy > mdy);
        self.votes[DateOrder::Mdy as usize] += u64::from(mdy > dmy);
    }

    fn utc_us(&mut self, local_us: i64) -> i64 {
        self.has_used_zone = true;
        let quarter = local_us / QUARTER_US;
        let offset = match self.offset {
            Some((known, offset)) if known == quarter => offset,
            _ => {
                let local = Offset::UTC.to_datetime(Timestamp(local_us).to_jiff());
                self.offset.insert((quarter, self.zone.to_ambiguous_timestamp(local).offset())).1
            }
        };
        let by = |offset: Offset| local_us - i64::from(offset.seconds()) * SECOND_US;
        match offset {
            AmbiguousOffset::Unambiguous { offset, .. } => by(offset),
            AmbiguousOffset::Gap { before, .. } => {
                self.impossible_rows += 1;
                by(before)
            }
            AmbiguousOffset::Fold { before, after, .. } => {
                let has_passed = self.last_us.is_some_and(|last| by(before) < last - QUARTER_US);
                self.repeated_rows += u64::from(has_passed);
                by(if has_passed { after } else { before })
            }
        }
    }
}

fn in_order(Day { year, pair: (first, second), .. }: Day, order: DateOrder) -> Option<Date> {
    let (month, day) = if order == DateOrder::Mdy { (first, second) } else { (second, first) };
    Date::new(year, month, day).ok()
}

/// The start of the local day or hour that holds `us`.
pub fn cycle_start(us: i64, period_us: i64, zone: &TimeZone) -> i64 {
    let offset_us = i64::from(zone.to_offset(Timestamp(us).to_jiff()).seconds()) * SECOND_US;
    us - (us + offset_us).rem_euclid(period_us)
}

/// Noon of a date such as 20250613 or 2025-06-13 in a file's name.
pub fn date_in(name: &str, zone: &TimeZone) -> Option<i64> {
    let (day, _) = host_names::date_in(name)?;
    Some(zone.to_timestamp(day.at(0, 0, 0, 0)).ok()?.as_microsecond() + DAY_US / 2)
}
