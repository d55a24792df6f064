//! Reads a time as nvidia-smi, `date`, Python, PowerShell or a spreadsheet writes it.

use super::fields::number;

pub const SECOND_US: i64 = 1_000_000;
pub const HOUR_US: i64 = 3600 * SECOND_US;
pub const DAY_US: i64 = 24 * HOUR_US;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// 13/06/2025
    Dmy,
    /// 06/13/2025
    Mdy,
}

/// A date as written, which need not exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Day {
    pub year: i16,
    /// Month and day, unless `usual_order` leaves that open.
    pub pair: (i8, i8),
    /// If the year comes last: the order that goes with the date's punctuation.
    pub usual_order: Option<DateOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamp {
    Dated {
        day: Day,
        us: i64,
        offset_us: Option<i64>,
    },
    /// A time of day, or the minutes and seconds that Excel keeps of a timestamp.
    Cyclic {
        us: i64,
        period_us: i64,
    },
    Number(f64),
}

/// A run of digits.
#[derive(Clone, Copy, Default)]
struct Figure {
    value: i64,
    digits: usize,
    /// The byte before it.
    after: u8,
}

#[derive(Default)]
struct Pieces {
    figures: [Figure; 10],
    count: usize,
    month: Option<i8>,
    is_pm: Option<bool>,
    is_utc: bool,
}

/// `cells` are those that together hold one time, such as a date and a time of day.
pub fn parse<'a>(cells: impl Iterator<Item = &'a [u8]> + Clone) -> Option<Stamp> {
    if let ((1, Some(1)), Some(cell)) = (cells.size_hint(), cells.clone().next()) {
        if let Some(stamp) = nvidias(cell) {
            return Some(stamp);
        }
        if let Some((number, [])) = number(cell)
            && !(1.9e13..2.2e13).contains(&number)
        {
            return Some(Stamp::Number(number));
        }
    }
    any(cells)
}

/// A short cut for the spelling of nearly all large logs.
#[inline]
fn nvidias(cell: &[u8]) -> Option<Stamp> {
    const LOWEST: &[u8; 23] = b"2000/00/00 00:00:00.000";
    const HIGHEST: &[u8; 23] = b"2099/99/99 29:59:59.999";
    let cell: &[u8; 23] = cell.try_into().ok()?;
    let fits = |at: usize| (LOWEST[at] <= cell[at]) & (cell[at] <= HIGHEST[at]);
    (0..cell.len()).fold(true, |all, at| all & fits(at)).then_some(())?;
    let digit = |at: usize| i64::from(cell[at] - b'0');
    let pair = |at: usize| digit(at) * 10 + digit(at + 1);
    let seconds = pair(11) * 3600 + pair(14) * 60 + pair(17);
    let us = seconds * SECOND_US + (pair(20) * 10 + digit(22)) * 1000;
    let (year, pair) = (2000 + pair(2) as i16, (pair(5) as i8, pair(8) as i8));
    let day = Day { year, pair, usual_order: None };
    (us < DAY_US).then_some(Stamp::Dated { day, us, offset_us: None })
}

fn any<'a>(cells: impl Iterator<Item = &'a [u8]>) -> Option<Stamp> {
    let mut pieces = Pieces::default();
    for cell in cells {
        pieces.scan(cell)?;
    }
    pieces.stamp()
}

impl Pieces {
    fn scan(&mut self, mut text: &[u8]) -> Option<()> {
        let mut after = b' ';
        while let Some(&first) = text.first() {
            let mut length = 1;
            if first.is_ascii_digit() {
                length = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
                let digits = text.get(..length).filter(|_| length <= 14)?;
                let value = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
                *self.figures.get_mut(self.count)? = Figure { value, digits: length, after };
                self.count += 1;
            } else if first.is_ascii_alphabetic() {
                length = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                self.word(&text[..length]);
            }
            (after, text) = (text[length - 1], &text[length..]);
        }
        Some(())
    }

    /// Days of the week say nothing new, and the abbreviations of zones are not unique.
    fn word(&mut self, word: &[u8]) {
        const MONTHS: &[u8] = b"janfebmaraprmayjunjulaugsepoctnovdec";
        let is = |name: &[u8]| word.eq_ignore_ascii_case(name);
        let begins = |name: &[u8]| word.get(..3).is_some_and(|it| it.eq_ignore_ascii_case(name));
        self.is_utc |= is(b"z") || is(b"utc") || is(b"gmt");
        if is(b"am") || is(b"pm") {
            self.is_pm = Some(is(b"pm"));
        } else if let Some(month) = MONTHS.chunks(3).position(begins) {
            self.month = Some(month as i8 + 1);
        }
    }

    fn stamp(mut self) -> Option<Stamp> {
        self.spell_out();
        let figures = &self.figures[..self.count];
        let hour_at = match figures.iter().position(|figure| figure.after == b':') {
            Some(minute_at) => minute_at.checked_sub(1)?,
            None if figures.len() >= 6 && figures[0].digits == 4 => 3,
            None => return None,
        };
        let (before, [hour, minute, rest @ ..]) = figures.split_at(hour_at) else { return None };
        let mut rest = rest;
        let mut take = |marks: &[u8]| {
            let next = rest.first().filter(|figure| marks.contains(&figure.after)).copied();
            rest = &rest[usize::from(next.is_some())..];
            next
        };
        let second = take(&[minute.after]);
        let fraction = take(b".,:");
        let offset = take(b"+-").map(|hours| (hours, take(b":")));

        let fraction_us =
            fraction.map_or(0, |it| it.value * 10_i64.pow(14 - it.digits as u32) / 10_i64.pow(8));
        let is_sixtieth = |figure: &Figure| figure.digits == 2 && figure.value <= 60;
        if hour.digits > 2 || !is_sixtieth(minute) || !second.as_ref().is_none_or(is_sixtieth) {
            return None;
        }
        let is_dateless = before.is_empty() && rest.is_empty();
        if is_dateless && second.is_none() && fraction.is_some() {
            let us = (hour.value * 60 + minute.value) * SECOND_US + fraction_us;
            return Some(Stamp::Cyclic { us, period_us: HOUR_US });
        }
        let hour = self.is_pm.map_or(hour.value, |is_pm| hour.value % 12 + 12 * i64::from(is_pm));
        let seconds = hour * 3600 + minute.value * 60 + second.map_or(0, |second| second.value);
        let us = (hour < 24).then_some(seconds * SECOND_US + fraction_us)?;
        // syslog and `ts` give no year.
        if is_dateless || self.month.is_some() && before.len() + rest.len() == 1 {
            return Some(Stamp::Cyclic { us, period_us: DAY_US });
        }
        let offset_us = match offset {
            Some((hours, minutes)) => Some(offset_us(hours, minutes)?),
            None => self.is_utc.then_some(0),
        };
        Some(Stamp::Dated { day: self.day(before, rest)?, us, offset_us })
    }

    /// Splits `20250613` and `002752` into their parts.
    fn spell_out(&mut self) {
        if self.figures[0].digits < 8 {
            return;
        }
        let (whole, count) = (self.figures, std::mem::take(&mut self.count));
        for (at, figure) in whole[..count].iter().enumerate() {
            let widths: &[usize] = match (at, figure.digits) {
                (0, 8) => &[4, 2, 2],
                (0, 14) => &[4, 2, 2, 2, 2, 2],
                (1, 6) if whole[0].digits == 8 => &[2, 2, 2],
                _ => &[figure.digits],
            };
            let mut left = figure.digits;
            for &digits in widths {
                let after = if left == figure.digits { figure.after } else { b'_' };
                left -= digits;
                let value = figure.value / 10_i64.pow(left as u32) % 10_i64.pow(digits as u32);
                if let Some(slot) = self.figures.get_mut(self.count) {
                    (*slot, self.count) = (Figure { value, digits, after }, self.count + 1);
                }
            }
        }
    }

    fn day(&self, before: &[Figure], after: &[Figure]) -> Option<Day> {
        let small = |figure: &Figure| (figure.digits <= 2).then_some(figure.value as i8);
        let (year, pair, usual_order) = match (self.month, before, after) {
            (None, [year, month, day], []) if year.digits == 4 => {
                (year, (small(month)?, small(day)?), None)
            }
            (None, [first, second, year], []) => {
                let order = if second.after == b'/' { DateOrder::Mdy } else { DateOrder::Dmy };
                (year, (small(first)?, small(second)?), Some(order))
            }
            (Some(month), [year, day], []) if year.digits == 4 => {
                (year, (month, small(day)?), None)
            }
            (Some(month), [day, year], []) | (Some(month), [day], [year]) => {
                (year, (month, small(day)?), None)
            }
            _ => return None,
        };
        let year = if year.digits == 2 { 2000 + year.value } else { year.value };
        (2000..2100).contains(&year).then_some(Day { year: year as i16, pair, usual_order })
    }
}

/// `+02`, `+0530` or `-05:30`.
fn offset_us(hours: Figure, minutes: Option<Figure>) -> Option<i64> {
    let minutes = match hours.digits {
        4 => hours.value / 100 * 60 + hours.value % 100,
        _ => hours.value * 60 + minutes.map_or(0, |minutes| minutes.value),
    };
    (minutes <= 14 * 60).then(|| minutes * SECOND_US * if hours.after == b'-' { -60 } else { 60 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Stamp> {
        parse([text.as_bytes()].into_iter())
    }

    #[test]
    fn one_moment_in_many_spellings() {
        let day = Day { year: 2025, pair: (6, 13), usual_order: None };
        let us = 15 * HOUR_US + 425 * SECOND_US;
        for (text, more_us, offset_us) in [
            ("2025/06/13 15:07:05.195", 195_000, None),
            ("2025-06-13T15:07:05,123456789+05:30", 123_456, Some(11 * HOUR_US / 2)),
            ("2025-06-13 15:07:05 -0700", 0, Some(-7 * HOUR_US)),
            ("20250613T150705Z", 0, Some(0)),
            ("20250613   15:07:05", 0, None),
            ("20250613150705", 0, None),
            ("2025-06-13_15-07-05", 0, None),
            ("Fri Jun 13 15:07:05 UTC 2025", 0, Some(0)),
            ("Fri 13 Jun 2025 03:07:05 PM CEST", 0, None),
        ] {
            assert_eq!(
                read(text),
                Some(Stamp::Dated { day, us: us + more_us, offset_us }),
                "{text}"
            );
        }
        assert_eq!(read("15:07:05"), Some(Stamp::Cyclic { us, period_us: DAY_US }));
        assert_eq!(read("07:05.5"), Some(Stamp::Cyclic { us: 425_500_000, period_us: HOUR_US }));
        assert_eq!(read("1749827225.5"), Some(Stamp::Number(1_749_827_225.5)));
    }

    #[test]
    fn what_a_splice_leaves_is_no_time() {
        for text in [
            "2025/06/13 15:02025/06/13 15:07:05.195",
            "2025/06/13 15:07:0",
            "205/06/13 15:07:05",
            "2025/06/13 25:07:05",
            "2025/06/13",
            "00000000:0A:00.0",
            "",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn the_short_cut_reads_the_same(
            text in "[12][01][0-9]{2}/[0-9]{2}/[0-9]{2} [0-3][0-9]:[0-6][0-9]:[0-6][0-9][.:][0-9]{3}"
        ) {
            assert_eq!(read(&text), any([text.as_bytes()].into_iter()));
        }

        #[test]
        fn no_text_panics(text in "([0-9]{1,15}[-/:.+ TZ]){1,12}") {
            if let Some(Stamp::Dated { us, .. }) = read(&text) {
                assert!((0..DAY_US + HOUR_US).contains(&us));
            }
        }
    }
}
