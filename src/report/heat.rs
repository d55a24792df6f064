//! The share of measured time that was idle, in each hour of the week.

use whyidle_queries::overview::Hour;

use super::words::Units;
use crate::render::text::percent;

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

pub struct HeatMap {
    pub about: String,
    /// Only those with measured time.
    pub days: Vec<(&'static str, [Option<Square>; 24])>,
}

pub struct Square {
    pub idle_percent: u8,
    /// From 0 to 9.
    pub shade: u8,
    pub caption: String,
}

impl HeatMap {
    pub fn new(hours: &[Hour], units: &Units) -> Self {
        let mut days = DAYS.map(|day| (day, [const { None }; 24]));
        for hour in hours.iter().filter(|hour| hour.busy_seconds + hour.idle_seconds > 0.0) {
            let share = hour.idle_seconds / (hour.busy_seconds + hour.idle_seconds);
            let (day, squares) = &mut days[hour.day as usize];
            let time = units.time_with_unit(hour.idle_seconds);
            let mut caption = format!("{day} {:02}:00: {time} idle", hour.hour);
            caption.extend(hour.idle_cost.map(|cost| format!(", cost {}", units.money(cost))));
            let idle_percent = (share * 100.0).round() as u8;
            let shade = (idle_percent / 10).min(9);
            squares[hour.hour as usize] = Some(Square { idle_percent, shade, caption });
        }
        let zone = units.zone.iana_name().unwrap_or("UTC");
        Self {
            about: format!(
                "The share of measured GPU time that was idle, in percent.{} Hours are in {zone} time, and an empty one was not measured.",
                contrast(hours).unwrap_or_default()
            ),
            days: days.into_iter().filter(|(_, day)| day.iter().any(Option::is_some)).collect(),
        }
    }
}

/// Absent unless both kinds of hour were measured.
fn contrast(hours: &[Hour]) -> Option<String> {
    let [by_day, otherwise] = [true, false].map(|wanted| {
        let chosen = hours.iter().filter(|it| (it.day < 5 && (8..18).contains(&it.hour)) == wanted);
        let (idle, busy) =
            chosen.fold((0.0, 0.0), |sum, it| (sum.0 + it.idle_seconds, sum.1 + it.busy_seconds));
        (idle + busy > 0.0).then(|| percent(idle / (idle + busy)))
    });
    Some(format!(
        " It was {} on weekdays from 08:00 to 18:00, and {} at other times.",
        by_day?, otherwise?
    ))
}
