//! Which time each answer of the exporter describes.
//!
//! An exporter collects once an interval, and serves the result, undated, until the next time. A page
//! that has changed was collected since the scrape before; any page is at most an interval old. It
//! describes the interval before that collection, and never anything after it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Problem;
use super::page::{Device, Page};
use crate::clock::SECOND_NS;

pub const NO_READING: &str = "dcgm-exporter has no utilization for this device";
const NOT_YET: &str = "dcgm-exporter had not measured it yet";
const NOT_READ: &str = "dcgm-exporter was not read in time";
const FROZEN: &str = "dcgm-exporter has stopped collecting";

/// NVML's word that it has no figure comes a few seconds late at most.
const REMEMBERED_NS: u64 = 60 * SECOND_NS;
const FROZEN_AFTER_NS: u64 = 300 * SECOND_NS;

/// Or why there is none.
type Known = Result<Arc<Page>, &'static str>;

/// When it ends, and a busy percentage or why there is none.
type Figure = (u64, Result<i32, &'static str>);

struct Seen {
    fingerprint: u64,
    first_ns: u64,
    last_ns: u64,
}

pub struct History {
    interval_ns: u64,
    start_ns: u64,
    /// Each with its end. They follow each other from `start_ns` on.
    stretches: VecDeque<(u64, Known)>,
    seen: Option<Seen>,
    /// Of the latest scrape.
    failure: Option<&'static str>,
}

impl History {
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, start_ns: 0, stretches: VecDeque::new(), seen: None, failure: None }
    }

    /// Takes a scrape that began at `at_ns`. An error is a problem that costs time.
    pub fn add(&mut self, at_ns: u64, scraped: Result<Page, Problem>) -> Result<(), Problem> {
        match scraped.and_then(|page| Ok((self.date(at_ns, &page)?, page))) {
            Ok((collected_ns, page)) => {
                self.failure = None;
                self.extend(collected_ns.saturating_sub(self.interval_ns), Err(NOT_READ));
                self.extend(collected_ns, Ok(Arc::new(page)));
                Ok(())
            }
            // The next scrape makes up for a single one that failed.
            Err(problem)
                if self.failure.replace(problem.reason).is_none() && self.seen.is_some() =>
            {
                Ok(())
            }
            Err(problem) => {
                self.extend(at_ns, Err(problem.reason));
                Err(problem)
            }
        }
    }

    /// The earliest time at which the page can have been collected.
    fn date(&mut self, at_ns: u64, page: &Page) -> Result<u64, Problem> {
        let oldest_ns = at_ns.saturating_sub(self.interval_ns);
        match &mut self.seen {
            Some(seen) if seen.fingerprint == page.fingerprint => {
                seen.last_ns = at_ns;
                let patience_ns = FROZEN_AFTER_NS.max(4 * self.interval_ns);
                if page.must_change && at_ns > seen.first_ns + patience_ns {
                    let detail = "its energy counters stand still";
                    return Err(Problem::new(FROZEN, detail, "restart it, and its nv-hostengine"));
                }
                Ok(oldest_ns)
            }
            seen => {
                let new = Seen { fingerprint: page.fingerprint, first_ns: at_ns, last_ns: at_ns };
                Ok(seen.replace(new).map_or(oldest_ns, |old| old.last_ns.max(oldest_ns)))
            }
        }
    }

    fn extend(&mut self, end_ns: u64, known: Known) {
        let known_ns = self.stretches.back().map_or(self.start_ns, |(end_ns, _)| *end_ns);
        if end_ns <= known_ns {
            return;
        }
        while let Some((old_ns, _)) =
            self.stretches.pop_front_if(|(old_ns, _)| *old_ns + REMEMBERED_NS < known_ns)
        {
            self.start_ns = old_ns;
        }
        self.stretches.push_back((end_ns, known));
    }

    /// A device's figure from `from_ns` on. `None` if that is not known yet.
    pub fn at(&self, device: &Device, from_ns: u64) -> Option<Figure> {
        if from_ns < self.start_ns {
            return Some((self.start_ns, Err(NOT_READ)));
        }
        let (end_ns, known) = self.stretches.iter().find(|(end_ns, _)| *end_ns > from_ns)?;
        let read = |page: Arc<Page>| page.busy_percent.get(device).copied().ok_or(NO_READING);
        Some((*end_ns, known.clone().and_then(read)))
    }

    /// Why there is nothing for time that cannot wait any longer.
    pub fn excuse(&self) -> &'static str {
        self.failure.unwrap_or(NOT_YET)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOWN: &str = "down";

    fn page(percent: u64, energy: u64) -> Result<Page, Problem> {
        Page::parse(&format!(
            "DCGM_FI_DEV_GPU_UTIL{{UUID=\"a\"}} {percent}
             DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{UUID=\"a\"}} {energy}"
        ))
    }

    /// Scrapes in these seconds, and follows the history from second 1000 as a card does. Gives the
    /// second in which each figure ends, and the number of problems.
    fn follow(
        seconds: impl Iterator<Item = u64>,
        exporter: impl Fn(u64) -> Result<Page, Problem>,
    ) -> (Vec<Figure>, usize) {
        let (mut history, device) = (History::new(30 * SECOND_NS), ("a".into(), None));
        let (mut found, mut from_ns, mut problems) = (Vec::new(), 1000 * SECOND_NS, 0);
        for second in seconds {
            problems += usize::from(history.add(second * SECOND_NS, exporter(second)).is_err());
            while let Some((end_ns, figure)) = history.at(&device, from_ns) {
                found.pop_if(|(_, last)| *last == figure);
                found.push((end_ns / SECOND_NS, figure));
                from_ns = end_ns;
            }
        }
        (found, problems)
    }

    /// It collects at seconds 990, 1020 and so on, and finds 1% more each time.
    fn rising(second: u64) -> Result<Page, Problem> {
        page(second / 30, second / 30)
    }

    #[test]
    fn a_value_describes_the_interval_before_it_was_collected() {
        let (found, problems) = follow(1000..1100, rising);
        assert_eq!((found, problems), (vec![(1019, Ok(34)), (1049, Ok(35)), (1079, Ok(36))], 0));
    }

    #[test]
    fn a_page_that_stays_the_same_says_nothing_of_the_last_interval() {
        assert_eq!(follow(1000..1030, |_| page(0, 0)).0, []);
        let (found, _) = follow(1000..1500, |at| page(if at < 1410 { 0 } else { 80 }, 0));
        assert_eq!(found, [(1379, Ok(0)), (1469, Ok(80))]);
    }

    #[test]
    fn an_exporter_that_collects_more_often_is_followed() {
        let (found, _) = follow(1000..1016, |at| page(at / 5 % 100, 0));
        assert_eq!(found, [(1004, Ok(1)), (1009, Ok(2)), (1014, Ok(3))]);
    }

    #[test]
    fn one_failed_scrape_costs_nothing_and_an_outage_has_its_reason() {
        let down = |outage: std::ops::Range<u64>| {
            move |at| {
                if outage.contains(&at) { Err(Problem::new(DOWN, "", "")) } else { rising(at) }
            }
        };
        assert_eq!(follow(1000..1100, down(1030..1031)), follow(1000..1100, rising));
        let (found, problems) = follow(1000..1145, down(1030..1125));
        assert_eq!(
            (found, problems),
            (vec![(1019, Ok(34)), (1124, Err(DOWN)), (1139, Ok(38))], 94)
        );
    }

    #[test]
    fn a_value_is_not_stretched_over_time_in_which_nobody_asked() {
        let (found, _) = follow((1000..1025).chain(1200..1205), rising);
        assert_eq!(found, [(1019, Ok(34)), (1140, Err(NOT_READ)), (1174, Ok(40))]);
    }

    #[test]
    fn an_exporter_whose_energy_counter_stands_still_is_not_believed_for_ever() {
        let (found, _) = follow(1000..1500, |_| page(70, 123_456));
        assert_eq!(found, [(1270, Ok(70)), (1499, Err(FROZEN))]);
    }
}
