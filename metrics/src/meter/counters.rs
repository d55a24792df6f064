//! How much each counter has grown since the page before, across restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::dialects::Role;
use super::page::{Bucket, Key, MOST_SERIES, Page, Series};

/// Of tokens, requests or seconds. A counter that holds more than this rate can have put there since
/// the last page did not begin at zero in between, and counting it would repeat its whole past.
const MOST_PER_SECOND: f64 = 1e6;
/// A start time is worked out from the time of boot, which moves when the clock is set.
const START_JITTER_SECONDS: f64 = 1.0;

/// What is known of a series that no page has had yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Unseen {
    #[default]
    Unknown,
    Zero,
    /// Most clients leave a series out until it first grows.
    LikelyZero,
}

#[derive(Clone, Copy, PartialEq)]
enum Reset {
    None,
    /// A counter fell although its engine says that it has not restarted.
    OfThoseThatFell,
    OfAll,
}

type Engine = (Option<Arc<str>>, u64);

#[derive(Default)]
pub struct Counters {
    /// Also of series that have left the page, so that they are not counted again if they return.
    last: BTreeMap<Key, Series>,
    kind: Option<&'static str>,
    process_start: Option<f64>,
    unseen: Unseen,
}

pub struct Growth {
    /// A gauge's value, or how much a counter grew. Empty if that is not known.
    pub series: Series,
    pub is_reset: bool,
}

impl Counters {
    pub fn at_zero() -> Self {
        Self { unseen: Unseen::Zero, ..Self::default() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.last.keys()
    }

    pub fn advance(&mut self, page: Page, seconds: f64) -> BTreeMap<Key, Growth> {
        let resets = self.resets(&page);
        let reset_of = |key: &Key| resets.get(&engine(key)).copied().unwrap_or(Reset::None);
        let is_full =
            self.last.values().map(|series| series.len().max(1)).sum::<usize>() > MOST_SERIES;
        self.last.retain(|key, _| {
            page.series.contains_key(key) || !(is_full || reset_of(key) == Reset::OfAll)
        });
        let mut grown = BTreeMap::new();
        for (key, now) in page.series {
            let reset = reset_of(&key);
            let series = match key.metric().role.is_gauge() {
                true => now,
                false => self.advance_one(&key, now, reset, seconds),
            };
            grown.insert(key, Growth { series, is_reset: reset != Reset::None });
        }
        self.kind = Some(page.kind);
        self.process_start = page.process_start.or(self.process_start);
        self.unseen = if page.has_bad_line { Unseen::Unknown } else { Unseen::LikelyZero };
        grown
    }

    fn advance_one(&mut self, key: &Key, now: Series, reset: Reset, seconds: f64) -> Series {
        if now.is_empty() {
            // The next good value has what grew meanwhile, if there is one to compare it with.
            if reset == Reset::OfAll {
                self.last.remove(key);
            } else if !self.last.contains_key(key) {
                self.last.insert(key.clone(), Series::new());
            }
            return now;
        }
        let unit = if key.metric().role.is_time() { 1e6 } else { 1.0 };
        let could_be_new = total(&now) <= MOST_PER_SECOND * unit * seconds.max(1.0);
        let before = self.last.insert(key.clone(), now.clone());
        let difference = before.as_ref().and_then(|before| difference(&now, before));
        let is_from_zero = match &before {
            _ if reset == Reset::OfAll && could_be_new => true,
            None if self.unseen == Unseen::Zero => true,
            None => self.unseen == Unseen::LikelyZero && could_be_new,
            Some(before) => {
                reset == Reset::OfThoseThatFell && could_be_new && total(&now) < total(before)
            }
        };
        if is_from_zero { now } else { difference.unwrap_or_default() }
    }

    /// One counter that fell shows that the others began again too, even if they have caught up.
    fn resets(&self, page: &Page) -> BTreeMap<Engine, Reset> {
        let is_later = |now: f64, before: f64| now > before + START_JITTER_SECONDS;
        let starts = page.process_start.zip(self.process_start);
        if starts.is_some_and(|(now, before)| is_later(now, before))
            || self.kind.is_some_and(|kind| kind != page.kind)
        {
            let keys = page.series.keys().chain(self.last.keys());
            return keys.map(|key| (engine(key), Reset::OfAll)).collect();
        }
        let mut signs = BTreeMap::<Engine, (bool, Option<bool>)>::new();
        for (key, now) in page.series.iter().filter(|(_, now)| !now.is_empty()) {
            let Some(before) = self.last.get(key).filter(|before| !before.is_empty()) else {
                continue;
            };
            let (now, before) = (total(now), total(before));
            let (has_fallen, is_younger) = signs.entry(engine(key)).or_default();
            match key.metric().role {
                Role::Created => *is_younger = (*is_younger).max(Some(is_later(now, before))),
                // Not sums of times, which one negative observation lowers.
                Role::PromptTokens | Role::OutputTokens | Role::Requests => {
                    *has_fallen |= now < before;
                }
                _ => {}
            }
        }
        let reset = |signs| match signs {
            (_, Some(true)) | (true, None) => Reset::OfAll,
            (true, Some(false)) => Reset::OfThoseThatFell,
            (false, _) => Reset::None,
        };
        signs.into_iter().map(|(engine, signs)| (engine, reset(signs))).collect()
    }
}

fn engine(key: &Key) -> Engine {
    (key.model.clone(), key.engine)
}

pub fn total(series: &[Bucket]) -> f64 {
    series.iter().map(|bucket| bucket.value).sum()
}

/// `None` if a bucket fell, or the bounds are not the same.
fn difference(now: &[Bucket], before: &[Bucket]) -> Option<Series> {
    let grown = now.iter().zip(before).map(|(now, before)| {
        let is_grown = now.upper_us == before.upper_us && now.value >= before.value;
        is_grown.then_some(Bucket { value: now.value - before.value, ..*now })
    });
    grown.collect::<Option<Series>>().filter(|_| now.len() == before.len())
}
