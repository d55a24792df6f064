//! Turns off-peak windows into the cron expressions of the time between them.

use std::collections::BTreeMap;

use whyidle_queries::advice::OffPeak;

const DAY: i64 = 1440;
const WEEK: i64 = 7 * DAY;

/// The `start` and `end` of each time in which the workload must be up, which begins `lead_minutes`
/// before a window ends. `None` if that is always.
pub fn up_times(windows: &[&OffPeak], lead_minutes: i64) -> Option<Vec<(String, String)>> {
    // Minutes count from Sunday's start, as cron's days do.
    let is_quiet = |minute: i64| {
        let is_weekend = matches!(minute.rem_euclid(WEEK) / DAY, 0 | 6);
        windows.iter().any(|window| {
            (window.days == "daily" || (window.days == "weekends") == is_weekend)
                && (minute - window.start_minute).rem_euclid(DAY) < window.minutes
        })
    };
    let is_up: Vec<_> = (0..WEEK)
        .map(|minute| (minute..=minute + lead_minutes.min(WEEK)).any(|minute| !is_quiet(minute)))
        .collect();
    if !is_up.contains(&false) {
        return None;
    }
    let is_up = |minute: i64| is_up[minute.rem_euclid(WEEK) as usize];
    let mut alike = BTreeMap::<_, Vec<i64>>::new();
    for start in (0..WEEK).filter(|&minute| is_up(minute) && !is_up(minute - 1)) {
        let length = (0..WEEK).take_while(|length| is_up(start + length)).count() as i64;
        alike.entry((start % DAY, length)).or_default().push(start);
    }
    let times = alike.iter().map(|((_, length), starts)| (cron(starts, 0), cron(starts, *length)));
    Some(times.collect())
}

/// `minutes` after each of `starts`, which all have one time of day.
fn cron(starts: &[i64], minutes: i64) -> String {
    let mut days: Vec<_> = starts.iter().map(|start| (start + minutes) % WEEK / DAY).collect();
    days.sort_unstable();
    let days = match days[..] {
        _ if days.len() == 7 => "*".into(),
        [first, _, .., last] if (last - first) as usize == days.len() - 1 => {
            format!("{first}-{last}")
        }
        _ => days.iter().map(i64::to_string).collect::<Vec<_>>().join(","),
    };
    let time = (starts[0] + minutes) % DAY;
    format!("{} {} * * {days}", time % 60, time / 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(windows: &[(&str, i64, i64)], lead_minutes: i64) -> Option<String> {
        let window = |&(days, hour, hours): &(&str, i64, i64)| {
            let mut window = OffPeak::default();
            (window.days, window.start_minute, window.minutes) =
                (days.into(), hour * 60, hours * 60);
            window
        };
        let windows: Vec<_> = windows.iter().map(window).collect();
        let times = up_times(&windows.iter().collect::<Vec<_>>(), lead_minutes)?;
        Some(times.iter().map(|(start, end)| format!("{start} to {end};")).collect())
    }

    #[test]
    fn a_workload_is_up_between_its_windows_and_starts_early() {
        assert_eq!(times(&[("daily", 20, 12)], 5).unwrap(), "55 7 * * * to 0 20 * * *;");
        let office = [("daily", 18, 15), ("weekends", 0, 24)];
        assert_eq!(times(&office, 0).unwrap(), "0 9 * * 1-5 to 0 18 * * 1-5;");
        let weekends = [("weekends", 0, 24)];
        assert_eq!(times(&weekends, 10).unwrap(), "50 23 * * 0 to 0 0 * * 6;");
        // Nothing is known of the weekend, so it stays up from Friday to Monday.
        assert_eq!(
            times(&[("weekdays", 2, 4)], 0).unwrap(),
            "0 6 * * 1-4 to 0 2 * * 2-5;0 6 * * 5 to 0 2 * * 1;"
        );
        assert_eq!(times(&[("daily", 0, 24)], 5).unwrap(), "");
        assert_eq!(times(&[("daily", 3, 1)], 60), None);
    }
}
