//! When a log's rows are. A wrong time at its start or end has no neighbours to give it away, and
//! would make years of unobserved time.

use std::collections::BTreeMap;

use super::notes::Notes;
use super::stamp::{DAY_US, SECOND_US};

/// A clock that is not yet set is months behind, and is set within minutes.
const UNSET_US: i64 = 180 * DAY_US;
const BOOT_US: i64 = 300 * SECOND_US;

#[derive(Clone, Copy)]
struct Day {
    first_us: i64,
    last_us: i64,
    rows: u64,
    line: u64,
}

#[derive(Default)]
pub struct Days(BTreeMap<i64, Day>);

impl Days {
    pub fn add(&mut self, us: i64, line: u64) {
        let new = Day { first_us: us, last_us: us, rows: 0, line };
        let number = us.div_euclid(DAY_US);
        let day = match self.0.last_entry() {
            Some(last) if *last.key() == number => last.into_mut(),
            _ => self.0.entry(number).or_insert(new),
        };
        (day.first_us, day.last_us) = (day.first_us.min(us), day.last_us.max(us));
        day.rows += 1;
    }

    /// The first and last time without strays, which are noted; and how many rows are between.
    pub fn extent(&self, notes: &mut Notes) -> Option<((i64, i64), u64)> {
        let days: Vec<_> = self.0.values().copied().collect();
        let rows = |days: &[Day]| days.iter().map(|day| day.rows).sum::<u64>();
        let tenth = rows(&days) / 10;
        let is_past_tenth = || {
            let mut sum = 0;
            move |day: &Day| {
                sum += day.rows;
                sum > tenth
            }
        };
        let first = days.iter().position(is_past_tenth())?;
        let last = days.iter().rposition(is_past_tenth())?;
        let body_us = days[last].last_us - days[first].first_us;
        let are_strays = |outer: &[Day], at: usize| {
            let gap_us = days[at].first_us - days[at - 1].last_us;
            let length_us = || outer.iter().map(|day| day.last_us - day.first_us).sum::<i64>();
            gap_us > DAY_US.max(body_us.saturating_mul(10))
                && length_us() <= if gap_us > UNSET_US { BOOT_US } else { SECOND_US }
        };
        let start = (1..=first).rev().find(|at| are_strays(&days[..*at], *at)).unwrap_or(0);
        let end = (last + 1..days.len()).find(|at| are_strays(&days[*at..], *at));
        let end = end.unwrap_or(days.len());
        for day in days[..start].iter().chain(&days[end..]) {
            notes.skip("a time far from the rest of the log", day.rows, day.line, b"");
        }
        Some(((days[start].first_us, days[end - 1].last_us), rows(&days[start..end])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_brief_and_distant_edge_is_dropped() {
        // Each burst has its day, and a row in each of so many seconds.
        let skipped = |bursts: &[(i64, i64)]| {
            let (mut days, mut notes) = (Days::default(), Notes::default());
            for (day, seconds) in bursts {
                (0..*seconds).for_each(|second| days.add(day * DAY_US + second * SECOND_US, 1));
            }
            days.extent(&mut notes);
            notes.skipped()
        };
        assert_eq!(skipped(&[(0, 1), (9, 600), (20, 1)]), 2);
        assert_eq!(skipped(&[(0, 10), (2000, 600)]), 10, "a clock that was not set");
        assert_eq!(skipped(&[(0, 600), (9, 30)]), 0, "a short job");
        assert_eq!(skipped(&[(0, 1), (400, 1)]), 0);
        assert_eq!(skipped(&Vec::from_iter((0..40).map(|week| (7 * week, 1)))), 0, "weekly");
    }
}
