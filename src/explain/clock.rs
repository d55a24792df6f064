//! Shows times in the reader's zone and in UTC.

use anyhow::Result;
use jiff::ZonedDateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;

use crate::render::text::iso_time;
use crate::selection::Selection;

pub struct Clock {
    /// Of `--tz`, in which times are typed and shown.
    pub zone: TimeZone,
    /// The other one that they are echoed in: UTC, or beside UTC that of `--at` or of the machine.
    other: TimeZone,
}

impl Clock {
    pub fn of(selection: &Selection, at: Option<&str>) -> Result<Self> {
        let zone = selection.time_zone()?;
        let other = match is_utc(&zone) {
            true => at.and_then(zone_in).unwrap_or_else(TimeZone::system),
            false => TimeZone::UTC,
        };
        Ok(Self { zone, other })
    }

    /// Such as `2026-03-03 03:12:00 CET (02:12:00 UTC)`.
    pub fn both(&self, us: i64) -> String {
        let (own, other) = (zoned(us, &self.zone), zoned(us, &self.other));
        let form = if own.date() == other.date() { "%T %Z" } else { "%F %T %Z" };
        let (shown, echo) = (self.date_and_time(us), other.strftime(form).to_string());
        if shown.ends_with(&echo) { shown } else { format!("{shown} ({echo})") }
    }

    pub fn date_and_time(&self, us: i64) -> String {
        zoned(us, &self.zone).strftime("%F %T %Z").to_string()
    }

    /// With its date only if that is not the other time's.
    pub fn time(&self, us: i64, beside_us: i64) -> String {
        let own = zoned(us, &self.zone);
        own.strftime(if own.date() == zoned(beside_us, &self.zone).date() { "%T" } else { "%F %T" })
            .to_string()
    }

    /// For JSON: in the zone that is not UTC, if there is one.
    pub fn local(&self, us: i64) -> String {
        let zone = if is_utc(&self.zone) { &self.other } else { &self.zone };
        iso_time(Timestamp(us).to_jiff(), zone)
    }

    pub fn iso(&self, us: i64) -> String {
        iso_time(Timestamp(us).to_jiff(), &self.zone)
    }
}

pub fn utc(us: i64) -> String {
    Timestamp(us).to_jiff().to_string()
}

fn is_utc(zone: &TimeZone) -> bool {
    zone.iana_name() == Some("UTC")
}

/// The zone or offset that a time names, unless that is UTC.
fn zone_in(time: &str) -> Option<TimeZone> {
    let named = time.rsplit_once(' ').and_then(|(_, name)| TimeZone::get(name).ok());
    let offset = || Pieces::parse(time).ok()?.to_numeric_offset().filter(|it| it.seconds() != 0);
    named.filter(|zone| !is_utc(zone)).or_else(|| offset().map(TimeZone::fixed))
}

/// To the nearest second.
fn zoned(us: i64, zone: &TimeZone) -> ZonedDateTime {
    Timestamp(us + 500_000).to_jiff().to_zoned_datetime(zone.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_echoed_in_a_second_zone() {
        let both = |tz: Option<&str>, at| {
            let selection = Selection { tz: tz.map(Into::into), ..Selection::default() };
            Clock::of(&selection, Some(at)).unwrap().both(3_600_000_000 * 24 * 365 * 56)
        };
        assert_eq!(both(Some("Europe/London"), "03:12"), "2025-12-18 00:00:00 GMT (00:00:00 UTC)");
        assert_eq!(both(None, "03:12 Asia/Tokyo"), "2025-12-18 00:00:00 UTC (09:00:00 JST)");
        assert_eq!(
            both(None, "2026-03-03T03:12-05:00"),
            "2025-12-18 00:00:00 UTC (2025-12-17 19:00:00 -05)"
        );
    }
}
