//! What A and B name: a run, a period, or a DATA of its own.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::chargeback::period::Period;
use crate::selection::parse_time;

pub enum Named {
    Run,
    Period(Period),
    Data,
}

impl Named {
    /// `has_data`: whether there is a DATA in which to look for runs and periods.
    pub fn parse(text: &str, has_data: bool, zone: &TimeZone, now: Timestamp) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty; give a run, a period or a DATA folder");
        let path = Path::new(text);
        let is_path =
            text.starts_with(['/', '~']) || text.starts_with("./") || text.starts_with("../");
        // A folder that only happens to have a workload's name holds no evidence.
        let is_folder =
            path.is_dir() && (!has_data || text.contains('/') || path.join("v1").is_dir());
        if text.contains("://") || is_folder || (is_path && !has_data) || text.ends_with('/') {
            return Ok(Self::Data);
        }
        let named = if is_path { None } else { period(text.trim(), zone, now)? };
        ensure!(
            has_data,
            "there is no folder {text}; to name a {}, give --data DATA",
            if named.is_some() { "period" } else { "run" }
        );
        Ok(named.map_or(Self::Run, Self::Period))
    }
}

/// `None` if it does not look like one. The id of a recording begins with a date that has no hyphens.
fn period(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Option<Period>> {
    let lower = text.to_lowercase().replace([' ', '_'], "-");
    let shape: String = lower.chars().map(|c| if c.is_ascii_digit() { '9' } else { c }).collect();
    let today = zone.to_datetime(now).date();
    let no = |unit| format!("{text} is no {unit} of the calendar");
    let day = |day: Date| Period::day(day, zone).with_context(|| format!("{text} is out of range"));
    Ok(Some(match shape.as_str() {
        "today" => day(today)?,
        "yesterday" => day(today.yesterday()?)?,
        "this-week" | "last-week" => Period::week(&lower[..4], zone, now)?,
        "this-month" | "last-month" => Period::month(&lower[..4], zone, now)?,
        "9999-99-99" => day(text.parse().ok().with_context(|| no("day"))?)?,
        "9999-w99" | "9999-w9" | "9999w99" => {
            Period::week(text, zone, now).ok().with_context(|| no("week"))?
        }
        "9999-99" | "9999-9" => Period::month(text, zone, now).ok().with_context(|| no("month"))?,
        _ => match text.split_once("..") {
            Some((start, end)) => range(start.trim(), end.trim(), zone, now)?,
            None => return Ok(None),
        },
    }))
}

fn range(start: &str, end: &str, zone: &TimeZone, now: Timestamp) -> Result<Period> {
    if start.is_empty() || end.is_empty() {
        bail!("a range needs both ends, as in 2026-03-01..2026-03-08 or 2h..now");
    }
    let (start, end) = (parse_time(start, zone, now)?, parse_time(end, zone, now)?);
    ensure!(start < end, "a range must start before its end, which is not included");
    Ok(Period::between(start, end, zone))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_told_from_runs() {
        let zone = TimeZone::get("Europe/Paris").unwrap();
        let now = "2026-03-30T12:00:00Z".parse().unwrap();
        let hours = |text| {
            let found = period(text, &zone, now).unwrap();
            found.map(|it| it.start.duration_until(it.end).as_hours())
        };
        let periods = ["yesterday", "2026-03-30", "last week", "2026-W14", "2026-02", "2h..now"];
        assert_eq!(periods.map(|it| hours(it).unwrap()), [23, 24, 167, 168, 672, 2]);
        assert_eq!(hours("2026-03-01 14:00..2026-03-01T16:00Z"), Some(3));
        assert_eq!(
            ["20260330", "20260330T1200", "4711", "last", "web-0@1a2b"].map(hours),
            [None; 5]
        );
        for text in ["2026-02-30", "2026-13", "2025-W53", "1h..2h", "2h..", "a..b"] {
            assert!(period(text, &zone, now).is_err(), "{text}");
        }
    }
}
