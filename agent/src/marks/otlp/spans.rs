//! Spans become marks as they are decoded, so that a request costs no more memory than is kept.

use std::collections::BTreeMap;

use super::names;
use crate::marks::limits::{Allowance, Now, OLDEST_NS, Refusal, SENDER_PER_SECOND};

/// The SDKs' own default limit.
pub const MOST_EVENTS: usize = 128;

/// Times are Unix nanoseconds.
#[derive(Debug, Default, PartialEq)]
pub struct Span {
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub events: Vec<(String, u64)>,
}

#[derive(Default)]
pub struct Batch {
    /// Name, start and end.
    pub marks: Vec<(String, u64, u64)>,
    /// Spans and events.
    pub dropped: BTreeMap<Refusal, u64>,
    pub rejected_spans: u64,
}

impl Batch {
    pub fn add(&mut self, span: Span, allowance: &mut Allowance, now: Now) {
        let end_ns = now.place(span.end).filter(|_| (1..=span.end).contains(&span.start));
        let start_ns = now.place(span.start).unwrap_or(now.ns.saturating_sub(OLDEST_NS));
        if !self.push(&span.name, end_ns.map(|end_ns| (start_ns, end_ns)), allowance, now) {
            self.rejected_spans += 1;
        }
        for (name, time) in span.events {
            self.push(&name, now.place(time).map(|ns| (ns, ns)), allowance, now);
        }
    }

    fn push(
        &mut self,
        name: &str,
        times: Option<(u64, u64)>,
        allowance: &mut Allowance,
        now: Now,
    ) -> bool {
        let why = match times {
            None => Refusal::Time,
            Some(_) if !allowance.take(SENDER_PER_SECOND, now.ns) => Refusal::Rate,
            Some((start_ns, end_ns)) => {
                self.marks.push((names::without_ids(name), start_ns, end_ns));
                return true;
            }
        };
        *self.dropped.entry(why).or_default() += 1;
        false
    }

    /// Kept or not.
    pub fn len(&self) -> u64 {
        self.marks.len() as u64 + self.dropped.values().sum::<u64>()
    }
}
