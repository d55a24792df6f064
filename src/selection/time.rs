//! Times as people type them.

use anyhow::{Context, Result, bail};
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Span, Timestamp};

use crate::say;

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// For the ends of a range. `03:12:45` is that long ago, as `2h` is.
pub fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time);
    }
    if let Some(seconds) = text.strip_prefix('@') {
        let us = seconds.parse::<f64>().ok().filter(|seconds| (0.0..1e11).contains(seconds));
        let time = us.and_then(|it| Timestamp::from_microsecond((it * 1e6).round() as i64).ok());
        return time
            .with_context(|| format!("{text} is not a time; after @, give seconds since 1970"));
    }
    if let Some(time) = pasted(text, zone, now) {
        return Ok(time);
    }
    if let Ok(ago) = text.parse::<Span>() {
        return Ok(now.to_zoned_datetime(zone.clone()).checked_sub(ago.abs())?.timestamp());
    }
    match on_a_clock(text, zone, now) {
        Some((time, zone)) => zone
            .to_timestamp(time)
            .ok()
            .with_context(|| format!("{text} is out of range; give a nearer time")),
        None if text == "now" => Ok(now),
        None => bail!(
            "\"{text}\" is not a time; give 2026-03-01, '2026-03-01 14:30', 03:12, \
             'last tuesday 03:12', @1766700000, or 2h for two hours ago"
        ),
    }
}

/// For `--at`. `03:12:45` is a time of day, and one that the clocks skipped or repeated gets a warning.
pub fn parse_moment(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timestamp> {
    let text = text.trim();
    let is_exact = text.parse::<Timestamp>().is_ok() || pasted(text, zone, now).is_some();
    let local = on_a_clock(text, zone, now).filter(|_| !is_exact);
    let Some((time, zone)) = local else { return parse_time(text, zone, now) };
    doubt(time, &zone).iter().for_each(|doubt| say(doubt));
    zone.to_timestamp(time)
        .ok()
        .with_context(|| format!("{text} is out of range; give a nearer time"))
}

/// Whether it names no day.
pub fn is_time_of_day(text: &str) -> bool {
    time_of_day(&text.to_lowercase().replace(' ', "")).is_some()
}

/// The start and end of the day, if it names one and no time of day.
pub fn whole_day(text: &str, zone: &TimeZone, now: Timestamp) -> Option<[Timestamp; 2]> {
    let has_clock = text.contains([':', 'T']) && text.contains(|it: char| it.is_ascii_digit());
    let text = text.to_lowercase();
    let (time, zone) = on_a_clock(text.trim(), zone, now)
        .filter(|_| !has_clock && !text.contains("12am") && !text.contains("12 am"))?;
    let next = time.date().tomorrow().ok().filter(|_| time.time() == Time::midnight())?;
    Some([zone.to_timestamp(time).ok()?, zone.to_timestamp(next.into()).ok()?])
}

/// As whyidle, nvidia-smi, git, journalctl, syslog and `date` print a time.
fn pasted(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
    if text.len() == 10 && text.bytes().all(|it| it.is_ascii_digit()) {
        return Timestamp::from_second(text.parse().ok()?).ok();
    }
    let is_zone = |word: &&str| {
        word.starts_with(['+', '-'])
            || (word.len() > 2 && word.chars().all(|it| it.is_ascii_uppercase()))
    };
    let (names, words): (Vec<_>, Vec<_>) = text.split_whitespace().partition(is_zone);
    let (rest, year) = (words.join(" "), zone.to_datetime(now).year());
    let read = |days: &[&str], text: &str| {
        let forms =
            days.iter().flat_map(|day| ["%T%.f", "%R"].map(|clock| day.replace('_', clock)));
        forms.into_iter().find_map(|form| DateTime::strptime(form, text).ok())
    };
    let of_syslog = [year, year - 1]
        .into_iter()
        .filter_map(|year| read(&["%Y %b %d _"], &format!("{year} {rest}")));
    let time = read(&["%Y/%m/%d _", "%a %b %d _ %Y", "%b %d %Y _", "%d %b %Y _"], &rest)
        .or_else(|| read(&["%F _"], &rest).filter(|_| !names.is_empty()))
        .or_else(|| of_syslog.into_iter().find(|time| *time <= zone.to_datetime(now)))?;
    match names[..] {
        [] => zone.to_timestamp(time).ok(),
        ["UTC" | "GMT"] => TimeZone::UTC.to_timestamp(time).ok(),
        [offset] if offset.starts_with(['+', '-']) => format!("{time}{offset}").parse().ok(),
        // An abbreviation names no one zone, so it must be that of `--tz` or of the machine.
        [name] => [zone.clone(), TimeZone::system()].into_iter().find_map(|zone| {
            let found = zone.to_ambiguous_timestamp(time);
            let both = [found.earlier(), found.later()].into_iter().flatten();
            both.into_iter().find(|it| zone.to_offset_info(*it).abbreviation() == name)
        }),
        _ => None,
    }
}

fn doubt(time: DateTime, zone: &TimeZone) -> Option<String> {
    let (name, shown) = (zone.iana_name().unwrap_or("this zone"), time.strftime("%F %T"));
    let found = zone.to_ambiguous_timestamp(time);
    match found.offset() {
        AmbiguousOffset::Unambiguous { .. } => None,
        AmbiguousOffset::Gap { .. } => {
            let taken = zone.to_datetime(found.compatible().ok()?).strftime("%T");
            Some(format!("the clocks of {name} skipped {shown}, so {taken} is taken"))
        }
        AmbiguousOffset::Fold { after, .. } => {
            let second = found.later().ok()?.display_with_offset(after);
            Some(format!(
                "{shown} came twice in {name}. The first is taken; the second is {second}"
            ))
        }
    }
}

/// A day, a time of day or both, in either order, and perhaps a zone. What names no date is the
/// latest such time that has passed.
fn on_a_clock(text: &str, zone: &TimeZone, now: Timestamp) -> Option<(DateTime, TimeZone)> {
    if let Ok(time) = text.parse() {
        return Some((time, zone.clone()));
    }
    let named = text
        .rsplit_once(' ')
        .filter(|(_, name)| name.contains('/') || name.eq_ignore_ascii_case("utc"));
    let (text, zone) = match named {
        Some((rest, name)) => (rest, TimeZone::get(name).ok()?),
        None => (text, zone.clone()),
    };
    let text = text.to_lowercase().replace(',', " ").replace(" am", "am").replace(" pm", "pm");
    let (clocks, day): (Vec<_>, Vec<_>) = text
        .split_whitespace()
        .filter(|word| *word != "at")
        .partition(|word| time_of_day(word).is_some());
    let clock = match clocks[..] {
        [] if !day.is_empty() => Time::midnight(),
        [word] => time_of_day(word)?,
        _ => return None,
    };
    let today = zone.to_datetime(now).date();
    let has_passed = zone.to_timestamp(today.to_datetime(clock)).ok()? <= now;
    let date = match day[..] {
        [] if has_passed => today,
        ["today"] => today,
        [] | ["yesterday"] => today.yesterday().ok()?,
        [name] if has_passed && weekday(name) == Some(today.weekday()) => today,
        [name] if weekday(name).is_none() => name.parse::<Date>().ok()?,
        [name] | ["last", name] => today.nth_weekday(-1, weekday(name)?).ok()?,
        _ => return None,
    };
    Some((date.to_datetime(clock), zone))
}

fn weekday(name: &str) -> Option<Weekday> {
    let index = WEEKDAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name))?;
    Weekday::from_monday_zero_offset(index as i8).ok()
}

/// `3:12`, `03:12:45.5`, `3:12pm` or `3pm`.
fn time_of_day(word: &str) -> Option<Time> {
    let half =
        [("am", 0), ("pm", 12)].iter().find_map(|(end, add)| Some((word.strip_suffix(end)?, *add)));
    let digits = half.map_or(word, |(digits, _)| digits);
    let (hour, rest) = digits.split_once(':').or(half.map(|_| (digits, "00")))?;
    let hour = match (hour.parse::<u8>().ok()?, half) {
        (hour @ 1..=12, Some((_, add))) => hour % 12 + add,
        (hour, None) => hour,
        _ => return None,
    };
    // jiff would read past an offset, and drop it.
    let is_plain = rest.chars().all(|c| c.is_ascii_digit() || ":.".contains(c));
    format!("{hour:02}:{rest}").parse().ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_given_zone_unless_they_name_their_own() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        // A Sunday, at 14:00 in that zone.
        let now = "2026-03-01T12:00:00Z".parse().unwrap();
        for (text, utc) in [
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 14:30", "2026-03-01T12:30:00Z"),
            ("2026-03-01T14:30Z", "2026-03-01T14:30:00Z"),
            ("2026-03-01 14:30:00 UTC", "2026-03-01T14:30:00Z"),
            ("2026-03-01 3:12 Asia/Tokyo", "2026-02-28T18:12:00Z"),
            ("90m", "2026-03-01T10:30:00Z"),
            ("2 days ago", "2026-02-27T12:00:00Z"),
            ("now", "2026-03-01T12:00:00Z"),
            ("03:12", "2026-03-01T01:12:00Z"),
            ("3:12 PM", "2026-02-28T13:12:00Z"),
            ("12am", "2026-02-28T22:00:00Z"),
            ("yesterday", "2026-02-27T22:00:00Z"),
            ("yesterday 14:00", "2026-02-28T12:00:00Z"),
            ("last tuesday 03:12", "2026-02-24T01:12:00Z"),
            ("03:12 last Tuesday", "2026-02-24T01:12:00Z"),
            ("Sun at 03:12:45", "2026-03-01T01:12:45Z"),
            ("sunday 15:00", "2026-02-22T13:00:00Z"),
            ("last sunday 03:12", "2026-02-22T01:12:00Z"),
            ("@1766700000.5", "2025-12-25T22:00:00.5Z"),
            ("1766700000", "2025-12-25T22:00:00Z"),
            ("2026/02/24 03:12:10.123", "2026-02-24T01:12:10.123Z"),
            ("2026-02-24 04:12:00 +0100", "2026-02-24T03:12:00Z"),
            ("Dec 29 03:12", "2025-12-29T01:12:00Z"),
            ("Tue Feb  3 03:12:00 UTC 2026", "2026-02-03T03:12:00Z"),
        ] {
            for parse in [parse_time, parse_moment] {
                assert_eq!(parse(text, &zone, now).unwrap().to_string(), utc, "{text}");
            }
        }
        let both = [parse_time, parse_moment].map(|parse| parse("03:00:00", &zone, now).unwrap());
        assert_eq!(both.map(|it| it.to_string()), ["2026-03-01T09:00:00Z", "2026-03-01T01:00:00Z"]);
        for text in [
            "",
            "at",
            "01/02/2026",
            "25:00",
            "13pm",
            "03:12 04:00",
            "03:12+05:00",
            "next tuesday",
            "last week",
            "2026-02-30 03:12",
            "03:12 Mars/Olympus",
            "@",
            "@nan",
            "@1766700000000",
        ] {
            assert!(parse_moment(text, &zone, now).is_err(), "{text}");
        }
    }

    #[test]
    fn a_skipped_or_repeated_hour_is_pointed_out() {
        let zone = TimeZone::get("Europe/Paris").unwrap();
        let now = "2026-10-26T12:00:00Z".parse().unwrap();
        let read = |text| parse_time(text, &zone, now).unwrap().to_string();
        assert_eq!(read("yesterday 02:30"), "2026-10-25T00:30:00Z");
        assert_eq!(read("saturday 12:00"), "2026-10-24T10:00:00Z");
        assert_eq!(read("2026-03-29 02:30"), "2026-03-29T01:30:00Z");
        assert_eq!(read("2026-10-25 02:30:00 CET"), "2026-10-25T01:30:00Z");
        assert!(parse_moment("2026-10-25 02:30:00 XYZ", &zone, now).is_err());
        let day =
            |text| whole_day(text, &zone, now).map(|day| day.map(|it| it.to_string()).join(" "));
        assert_eq!(day("Sunday").unwrap(), "2026-10-24T22:00:00Z 2026-10-25T23:00:00Z");
        assert_eq!(
            ["2026-10-25 00:00", "sunday 12am", "3pm", "2h"].map(day),
            [None, None, None, None]
        );
        let doubt = |text: &str| doubt(text.parse().unwrap(), &zone);
        assert!(doubt("2026-10-25 02:30").unwrap().ends_with("2026-10-25T02:30:00+01:00"));
        assert!(doubt("2026-03-29 02:30").unwrap().ends_with("so 03:30:00 is taken"));
        assert_eq!(doubt("2026-10-25 03:30"), None);
    }
}
