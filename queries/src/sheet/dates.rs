//! Dates as people write them, and the time in which a row is valid.

use std::collections::{BTreeMap, HashSet};

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::{Row, VALID_FROM, VALID_TO};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Whether a file puts the day before the month in `01/02/2026`, if its other dates tell.
#[derive(Clone, Copy)]
pub struct Calendar {
    is_day_first: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// The midnight that begins a day, or as the end of a span the one that ends it.
    Day(Date),
    Local(DateTime),
    Exact(Timestamp),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Validity {
    from: Option<Moment>,
    to: Option<Moment>,
}

impl Calendar {
    pub(super) fn of<'a>(dates: impl Iterator<Item = &'a str>) -> Self {
        let reads = |text, first| Self { is_day_first: Some(first) }.moment(text).is_ok();
        let telling = dates.filter(|text| {
            text.parse::<DateTime>().is_err() && reads(text, true) != reads(text, false)
        });
        let orders: HashSet<_> = telling.map(|text| reads(text, true)).collect();
        Self { is_day_first: orders.iter().copied().next().filter(|_| orders.len() == 1) }
    }

    pub fn validity(self, row: Row) -> Result<Validity, String> {
        let moment = |column| {
            let moment = row.get(column).filter(|cell| *cell != "*").map(|cell| self.moment(cell));
            moment.transpose().map_err(|problem| format!("{column}: {problem}"))
        };
        let validity = Validity { from: moment(VALID_FROM.0)?, to: moment(VALID_TO.0)? };
        // Only one of the two may depend on the zone, which is not known yet.
        let is_exact = |moment| matches!(moment, Some(Moment::Exact(_)));
        let slack_us = i64::from(is_exact(validity.from) != is_exact(validity.to)) * 86_400_000_000;
        match validity.span_us(&TimeZone::UTC) {
            (Some(from), Some(to)) if to + slack_us <= from => {
                Err("valid_to is not after valid_from; correct one of them".into())
            }
            _ => Ok(validity),
        }
    }

    pub fn moment(self, text: &str) -> Result<Moment, String> {
        let zoned = text.strip_suffix(" UTC").map_or(text.into(), |rest| format!("{rest}Z"));
        if let Ok(time) = zoned.parse() {
            return Ok(Moment::Exact(time));
        }
        let unknown =
            || format!("\"{text}\" is not a date; write it as 2026-03-01 or 2026-03-01 14:30");
        let Some(colon) = text.find(':') else {
            return self.date(text)?.map(Moment::Day).ok_or_else(unknown);
        };
        let gap = text[..colon].rfind([' ', 'T']).ok_or_else(unknown)?;
        let (date, clock) = (self.date(&text[..gap])?, &text[gap + 1..]);
        let forms = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
        let time = forms.iter().find_map(|form| Time::strptime(form, clock).ok());
        date.zip(time).map(|(date, time)| Moment::Local(date.to_datetime(time))).ok_or_else(unknown)
    }

    fn date(self, text: &str) -> Result<Option<Date>, String> {
        if let Ok(date) = text.parse() {
            return Ok(Some(date));
        }
        let parts: Vec<_> =
            text.split(['-', '/', '.', ',', ' ']).filter(|it| !it.is_empty()).collect();
        let [a, b, c] = parts[..] else { return Ok(None) };
        let named = |word: &str| {
            let is_it = |name: &&str| word.len() >= 3 && name.starts_with(&word.to_lowercase());
            MONTHS.iter().position(is_it).map(|index| index as i8 + 1)
        };
        let date = |year: &str, month: &str, day: &str| {
            let century = [(2, 2000), (4, 0)].iter().find(|(digits, _)| *digits == year.len())?.1;
            let month = named(month).or(month.parse().ok())?;
            Date::new(century + year.parse::<i16>().ok()?, month, day.parse().ok()?).ok()
        };
        let (day_first, month_first) = (date(c, b, a), date(c, a, b));
        Ok(match self.is_day_first {
            _ if named(a).is_some() => month_first,
            _ if a.len() == 4 => date(a, b, c),
            _ if named(b).is_some() || text.contains('.') => day_first,
            // 26-03-01 could begin with the year too.
            _ if c.len() == 2 && text.contains('-') => None,
            Some(true) => day_first,
            Some(false) => month_first,
            None if day_first.zip(month_first).is_some_and(|(one, other)| one != other) => {
                return Err(format!(
                    "{text} could have the day or the month first; write it as {}",
                    day_first
                        .iter()
                        .chain(&month_first)
                        .map(Date::to_string)
                        .collect::<Vec<_>>()
                        .join(" or ")
                ));
            }
            None => day_first.or(month_first),
        })
    }
}

impl Moment {
    /// The ledger has a row for each second, so this is a whole one. `None` is the end of time.
    pub fn start_us(self, zone: &TimeZone) -> Option<i64> {
        let time = match self {
            Self::Day(date) => zone.to_timestamp(date.into()).ok()?,
            Self::Local(time) => zone.to_timestamp(time).ok()?,
            Self::Exact(time) => time,
        };
        Some((time.as_microsecond() + 500_000).div_euclid(1_000_000) * 1_000_000)
    }

    fn end_us(self, zone: &TimeZone) -> Option<i64> {
        match self {
            Self::Day(date) => Self::Day(date.checked_add(1.day()).ok()?).start_us(zone),
            _ => self.start_us(zone),
        }
    }
}

impl Validity {
    pub fn span_us(&self, zone: &TimeZone) -> (Option<i64>, Option<i64>) {
        let from = self.from.map(|from| from.start_us(zone).unwrap_or(i64::MAX / 2));
        (from, self.to.and_then(|to| to.end_us(zone)))
    }

    pub fn has_dates(&self) -> bool {
        *self != Self::default()
    }
}

/// For a file's hash: the same for all ways to write the same dates.
impl std::fmt::Display for Validity {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let is_exact = [self.from, self.to].map(|moment| matches!(moment, Some(Moment::Exact(_))));
        write!(out, "{:?} {is_exact:?}", self.span_us(&TimeZone::UTC))
    }
}

/// Of rows that select the same: a last day belongs to its row, unless another begins on it. Where a
/// file has no column for ends, a row with a start lasts until the next one's.
pub(super) fn hand_over(rows: Vec<&mut Validity>, has_ends: bool) {
    let key = |moment: Moment| moment.start_us(&TimeZone::UTC);
    let starts: BTreeMap<_, _> =
        rows.iter().filter_map(|row| Some((key(row.from?), row.from?))).collect();
    for row in rows {
        let next = match (row.from, row.to) {
            (from, Some(last @ Moment::Day(_))) if from != row.to => {
                starts.get(&key(last)).filter(|it| **it == last)
            }
            (Some(from), None) if !has_ends => {
                starts.range(key(from)..).nth(1).map(|(_, start)| start)
            }
            _ => None,
        };
        row.to = match next {
            Some(Moment::Day(first)) => Some(Moment::Local((*first).into())),
            next => next.copied().or(row.to),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, others: &[&str]) -> Result<String, String> {
        let moment = Calendar::of(others.iter().copied()).moment(text)?;
        Ok(Timestamp::from_microsecond(moment.start_us(&TimeZone::UTC).unwrap())
            .unwrap()
            .to_string())
    }

    #[test]
    fn local_forms_are_read_where_they_can_mean_one_day() {
        for text in [
            "2026-03-14",
            "20260314",
            "2026/3/14",
            "14.03.2026",
            "14/03/2026",
            "3/14/26",
            "14-Mar-26",
            "March 14, 2026",
            "14 march 2026",
            "3/14/2026 12:00 AM",
            "14.3.2026 0:00",
            "2026-03-14T00:00Z",
            "2026-03-14 02:00:00+02:00",
            "2026-03-14 00:00:00 UTC",
            "2026-03-14T00:00:00.000",
        ] {
            assert_eq!(read(text, &[]).as_deref(), Ok("2026-03-14T00:00:00Z"), "{text}");
        }
        for text in ["46095", "2026-02-30", "26-03-14", "soon", "2026-03-14 25:00", "é:1"] {
            assert!(read(text, &[]).unwrap_err().contains("is not a date"), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_follows_the_files_other_dates_or_is_refused() {
        assert_eq!(read("01/02/2026", &["31/03/2026"]).unwrap(), "2026-02-01T00:00:00Z");
        assert_eq!(read("01/02/2026", &["03/31/2026"]).unwrap(), "2026-01-02T00:00:00Z");
        for others in [&["2026-03-31"][..], &["31/03/2026", "03/31/2026"]] {
            assert!(read("01/02/2026", others).unwrap_err().contains("2026-02-01 or 2026-01-02"));
        }
    }
}
