//! What a sender may cost, and the count of what was dropped.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use whyidle_pipeline::tables::Event;

use crate::clock::{self, Clock, SECOND_NS};
use crate::flush::Flush;

pub const MAX_NAME_BYTES: usize = 128;
pub const MAX_NAMES: usize = 256;
/// What a name past that number becomes.
pub const OTHER_NAMES: &str = "(other)";
/// The rules know these, so they are never one too many.
const KNOWN_NAMES: [&str; 2] = ["request", "first_token"];

pub const SENDER_PER_SECOND: u64 = 500;
pub const RUN_PER_SECOND: u64 = 1000;
/// An allowance that is not used is saved for so long.
pub const BURST_SECONDS: u64 = 10;

pub const OLDEST_NS: u64 = 86_400 * SECOND_NS;
/// The system clock may have been stepped back a little since the sender read it.
const AHEAD_NS: u64 = 2 * SECOND_NS;
const TELL_EVERY_NS: u64 = 60 * SECOND_NS;

/// Marks a second, with bursts.
#[derive(Default)]
pub struct Allowance {
    /// When it will be whole again.
    whole_ns: u64,
}

impl Allowance {
    pub fn take(&mut self, per_second: u64, now_ns: u64) -> bool {
        let whole_ns = self.whole_ns.max(now_ns) + SECOND_NS / per_second;
        let is_allowed = whole_ns <= now_ns + BURST_SECONDS * SECOND_NS;
        if is_allowed {
            self.whole_ns = whole_ns;
        }
        is_allowed
    }
}

/// The present, on both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    pub ns: u64,
    unix_ns: u64,
}

impl Now {
    pub fn read() -> Self {
        let (clock, ns) = (Clock::read(), clock::now_ns());
        Self { ns, unix_ns: (clock.utc(ns).0 as u64).saturating_mul(1000) }
    }

    /// A sender's time on the monotonic clock. `None` if it is in the future, or over a day old.
    pub fn place(self, unix_ns: u64) -> Option<u64> {
        let age_ns = self.unix_ns.saturating_sub(unix_ns);
        let is_near = age_ns <= OLDEST_NS && unix_ns <= self.unix_ns.saturating_add(AHEAD_NS);
        is_near.then(|| self.ns.saturating_sub(age_ns))
    }
}

/// The names that one party has used.
#[derive(Default)]
pub struct Names(HashSet<Arc<str>>);

impl Names {
    pub fn admit(&mut self, name: &str) -> Arc<str> {
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, " ");
        let fits = self.0.len() < MAX_NAMES || KNOWN_NAMES.contains(&&*name);
        let name = if fits || self.0.contains(&*name) { &name } else { OTHER_NAMES };
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.0.insert(Arc::clone(&name));
            name
        })
    }
}

/// Why a mark was not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Outsider,
    NoRun,
    Rate,
    Crowd,
    Malformed,
    Time,
    Unsent,
}

impl Refusal {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Outsider => "their sender was not found among the recorded processes",
            Self::NoRun => "their sender was in no run that held or was given a GPU",
            Self::Rate => "they came faster than the limit",
            Self::Crowd => "too many were open, or waiting to be stored",
            Self::Malformed => "they were malformed or too long",
            Self::Time => "their times were missing, in the future or over a day old",
            Self::Unsent => "their sender's own queue was full",
        }
    }
}

#[derive(Default)]
pub struct Drops {
    counts: BTreeMap<(Option<Arc<str>>, Refusal), u64>,
    told_ns: Option<u64>,
}

impl Drops {
    pub fn count(&mut self, run: Option<&Arc<str>>, why: Refusal, count: u64) {
        if count > 0 {
            let total = self.counts.entry((run.cloned(), why)).or_default();
            *total = (*total + count).min(u32::MAX.into());
        }
    }

    /// The first drops are told at once, and then those of each minute.
    pub fn events(&mut self, flush: &Flush, is_last: bool) -> Vec<Event> {
        let is_due = is_last || self.told_ns.is_none_or(|ns| ns + TELL_EVERY_NS <= flush.now_ns);
        if self.counts.is_empty() || !is_due {
            return Vec::new();
        }
        self.told_ns = Some(flush.now_ns);
        let event = |((run, why), count): ((Option<Arc<str>>, Refusal), u64)| Event {
            run: run.map(|run| run.to_string()),
            ..flush.event("marks_dropped", format!("marks were dropped: {}", why.reason()), count)
        };
        std::mem::take(&mut self.counts).into_iter().map(event).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_gives_one_burst_and_then_its_rate() {
        let mut allowance = Allowance::default();
        let mut taken =
            |second| (0..9999).filter(|_| allowance.take(500, second * SECOND_NS)).count();
        assert_eq!([taken(1), taken(1), taken(3), taken(900)], [5000, 0, 1000, 5000]);
    }

    #[test]
    fn a_time_is_placed_by_its_age_and_only_if_it_is_near() {
        let now = Now { ns: 100 * SECOND_NS, unix_ns: 2 * OLDEST_NS };
        assert_eq!(now.place(now.unix_ns - 3 * SECOND_NS), Some(97 * SECOND_NS));
        assert_eq!(now.place(now.unix_ns + SECOND_NS), Some(now.ns));
        for far in [0, OLDEST_NS - 1, now.unix_ns + 3 * SECOND_NS, u64::MAX] {
            assert_eq!(now.place(far), None);
        }
    }

    #[test]
    fn names_are_cut_and_counted() {
        let mut names = Names::default();
        assert_eq!(*names.admit(&"€".repeat(99)), "€".repeat(42));
        assert_eq!(&*names.admit("a\x1b[2J"), "a [2J");
        (0..MAX_NAMES).for_each(|index| drop(names.admit(&index.to_string())));
        let admitted = ["0", "new", "first_token"].map(|name| names.admit(name).to_string());
        assert_eq!(admitted, ["0", OTHER_NAMES, "first_token"]);
    }
}
