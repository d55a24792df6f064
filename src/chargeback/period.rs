//! The time that a statement covers, and the time before it.

use anyhow::{Context, Result, bail};
use jiff::civil::{Date, ISOWeekDate, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use whyidle_queries::chargeback::Extent;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Week,
    Month,
}

#[derive(Clone, Debug)]
pub struct Period {
    pub start: Timestamp,
    /// Not included.
    pub end: Timestamp,
    pub zone: TimeZone,
    /// With its first day; absent for a range.
    calendar: Option<(Unit, Date)>,
}

impl Period {
    pub fn week(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        let today = zone.to_datetime(now).date();
        let monday = today.iso_week_date().first_of_week()?.date();
        let help = || format!("--week {text} is no week; give such as 2026-W51, last or this");
        let first = match text.trim().to_lowercase().as_str() {
            "this" => monday,
            "last" => monday.checked_sub(1.week())?,
            other => {
                let (year, week) = other.split_once('w').with_context(help)?;
                let year = year.strip_suffix('-').unwrap_or(year);
                let (year, week) = year_and_number(year, week).with_context(help)?;
                let Ok(week) = ISOWeekDate::new(year, week, Weekday::Monday) else {
                    let weeks = ISOWeekDate::new(year, 1, Weekday::Monday)?.weeks_in_year();
                    bail!("--week {text} is no week; {year} has the weeks 1 to {weeks}");
                };
                week.date()
            }
        };
        Self::from_day(Unit::Week, first, zone).with_context(help)
    }

    pub fn month(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        let this = zone.to_datetime(now).date().first_of_month();
        let first = match text.trim().to_lowercase().as_str() {
            "this" => Some(this),
            "last" => this.checked_sub(1.month()).ok(),
            other => (other.split_once('-').and_then(|(year, month)| year_and_number(year, month)))
                .and_then(|(year, month)| Date::new(year, month, 1).ok()),
        };
        first.and_then(|first| Self::from_day(Unit::Month, first, zone)).with_context(|| {
            format!("--month {text} is no month; give such as 2026-12, last or this")
        })
    }

    pub fn of(extent: &Extent, zone: &TimeZone) -> Option<Self> {
        let time = |us: Option<i64>| Timestamp::from_microsecond(us?).ok();
        Some(Self::between(time(extent.start_us)?, time(extent.end_us)?, zone))
    }

    pub fn day(day: Date, zone: &TimeZone) -> Option<Self> {
        Some(Self::between(midnight(day, zone)?, midnight(day.tomorrow().ok()?, zone)?, zone))
    }

    pub fn between(start: Timestamp, end: Timestamp, zone: &TimeZone) -> Self {
        Self { start, end, zone: zone.clone(), calendar: None }
    }

    fn from_day(unit: Unit, first: Date, zone: &TimeZone) -> Option<Self> {
        let next = first.checked_add(if unit == Unit::Week { 1.week() } else { 1.month() }).ok()?;
        let (start, end) = (midnight(first, zone)?, midnight(next, zone)?);
        Some(Self { start, end, zone: zone.clone(), calendar: Some((unit, first)) })
    }

    /// The week or month before, or as many whole days, or else as much time.
    pub fn before(&self) -> Option<Self> {
        if let Some((unit, first)) = self.calendar {
            let step = if unit == Unit::Week { 1.week() } else { 1.month() };
            return Self::from_day(unit, first.checked_sub(step).ok()?, &self.zone);
        }
        let start = match self.days() {
            Some((first, next)) => {
                midnight(first.checked_sub(first.until(next).ok()?).ok()?, &self.zone)?
            }
            None => self.start.checked_sub(self.start.duration_until(self.end)).ok()?,
        };
        Some(Self { start, end: self.start, ..self.clone() })
    }

    /// The first day and the one after the last, if it is made of whole days.
    fn days(&self) -> Option<(Date, Date)> {
        let day = |time| {
            Some(self.zone.to_datetime(time).date())
                .filter(|day| midnight(*day, &self.zone) == Some(time))
        };
        day(self.start).zip(day(self.end))
    }

    /// `2026-W51` or `2026-12`.
    pub fn name(&self) -> Option<String> {
        self.calendar.map(|(unit, first)| match (unit, first.iso_week_date()) {
            (Unit::Week, week) => format!("{:04}-W{:02}", week.year(), week.week()),
            (Unit::Month, _) => format!("{:04}-{:02}", first.year(), first.month()),
        })
    }

    pub fn flag(&self) -> Option<String> {
        let ((unit, _), name) = self.calendar.zip(self.name())?;
        Some(format!("--{} {name}", if unit == Unit::Week { "week" } else { "month" }))
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn show(&self, time: Timestamp) -> String {
        self.zone.to_datetime(time).strftime("%F %T").to_string()
    }

    /// Its bounds in words.
    pub fn span(&self) -> String {
        match self.days().and_then(|(first, next)| Some((first, next.yesterday().ok()?))) {
            Some((first, last)) if first == last => format!("{first}, {}", self.zone_name()),
            Some((first, last)) => format!("{first} through {last}, {}", self.zone_name()),
            None => {
                let (start, end) = (self.show(self.start), self.show(self.end));
                format!("{start} to {end}, {}", self.zone_name())
            }
        }
    }

    pub fn title(&self) -> String {
        self.name().map_or_else(|| self.span(), |name| format!("{name} ({})", self.span()))
    }
}

/// Where the clocks skip midnight, the first moment after it.
fn midnight(day: Date, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_timestamp(day.to_datetime(Time::midnight())).ok()
}

fn year_and_number(year: &str, number: &str) -> Option<(i16, i8)> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    (year.len() == 4 && is_digits(year) && is_digits(number)).then_some(())?;
    Some((year.parse().ok()?, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours(period: &Period) -> i64 {
        period.start.duration_until(period.end).as_hours()
    }

    #[test]
    fn weeks_and_months_follow_the_zones_calendar() {
        let zone = TimeZone::get("Europe/Paris").unwrap();
        // Already Monday there.
        let now = "2027-01-03T23:30:00Z".parse().unwrap();
        let week = |text| Period::week(text, &zone, now).unwrap();
        assert_eq!(week("2026-W51").start.to_string(), "2026-12-13T23:00:00Z");
        assert_eq!(["2026w13", "2026-W43", "2026-W53"].map(|w| hours(&week(w))), [167, 169, 168]);
        assert_eq!(["this", "LAST"].map(|w| week(w).name().unwrap()), ["2027-W01", "2026-W53"]);
        assert_eq!(week("2027-W1").before().unwrap().title(), week("last").title());
        assert_eq!(week("last").span(), "2026-12-28 through 2027-01-03, Europe/Paris");

        let month = |text| Period::month(text, &zone, now).unwrap();
        assert_eq!(month("last").flag().unwrap(), "--month 2026-12");
        assert_eq!(
            [hours(&month("2026-03")), hours(&month("2026-3").before().unwrap())],
            [743, 672]
        );
    }

    #[test]
    fn a_range_of_days_follows_as_many_days_and_another_as_much_time() {
        let zone = TimeZone::get("Europe/Paris").unwrap();
        let before = |start: &str, end: &str| {
            let (start, end) = (start.parse().unwrap(), end.parse().unwrap());
            hours(&Period { start, end, zone: zone.clone(), calendar: None }.before().unwrap())
        };
        assert_eq!(before("2026-03-30T00:00+02", "2026-04-01T00:00+02"), 47);
        assert_eq!(before("2026-03-30T01:00+02", "2026-04-01T01:00+02"), 48);
    }

    #[test]
    fn what_is_no_period_is_refused() {
        let now = Timestamp::UNIX_EPOCH;
        let week = |text| Period::week(text, &TimeZone::UTC, now).unwrap_err().to_string();
        assert!(week("2025-W53").contains("weeks 1 to 52"));
        for text in ["", "51", "2026-51", "26-W51", "2026-W00", "2026-W-1", "2026-W999", "9999-W52"]
        {
            assert!(week(text).contains("is no week"), "{text}");
        }
        for text in ["", "12", "2026-13", "2026-12-01", "9999-12"] {
            assert!(Period::month(text, &TimeZone::UTC, now).is_err(), "{text}");
        }
    }
}
