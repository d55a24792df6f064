//! One life of one server, as its rows in `servers` and `server_holders`.

use std::collections::BTreeSet;
use std::time::Duration;

use whyidle_metrics::meter::Reading;
use whyidle_pipeline::tables::{Server, ServerHolder, ServerSample};
use whyidle_pipeline::{Evidence, Timestamp};

use super::follower::PATIENCE;
use super::listener::Listener;
use super::probe::Miss;
use super::ties::{self, Holders, Seeker};
use crate::census::Census;
use crate::clock::SECOND_NS;
use crate::flush::Flush;

/// A tie cannot be taken back, so it waits for a nearer holder or listener to show.
const SETTLING_NS: u64 = 5 * SECOND_NS;
/// NVML is polled once a second.
const LISTING_LAG_NS: u64 = 3 * SECOND_NS;
/// A port that has long been closed gets a row this often.
const THINNED_NS: u64 = 60 * SECOND_NS;

#[derive(Default)]
pub struct Life {
    pub row: Server,
    /// The target's id, and which of its lives this is. `None` if it was only called.
    pub target: Option<(u64, u32)>,
    /// The path and query of its page.
    pub page: String,
    pub pod_uid: Option<String>,
    pub listener: Option<Listener>,
    pub met_ns: u64,
    /// Its first good page, or the first call.
    pub answered_ns: Option<u64>,
    pub ended_ns: Option<u64>,
    /// The reason and time of the last row, if that had nothing.
    missed: Option<(String, u64)>,
    /// Another target has its page.
    pub is_twin: bool,
    pub holders: BTreeSet<i64>,
    /// How far up the common ancestor of those is.
    nearest: Option<usize>,
    written: Option<Server>,
    unwritten: Vec<i64>,
}

impl Life {
    pub fn new(row: Server) -> Self {
        Self { row, ..Self::default() }
    }

    pub fn meet(&mut self, listener: Listener, now_ns: u64) {
        if self.listener.replace(listener).is_none() {
            self.met_ns = now_ns;
        }
    }

    /// Whether two targets lead to one page, whose counts must be taken once.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let socket = |life: &Self| life.listener.as_ref().map(|listener| listener.inode);
        (other.target.is_some() && other.target != self.target)
            && (other.answered_ns.is_some() && !other.is_twin)
            && other.ended_ns.is_none()
            && self.page == other.page
            && socket(self).is_some_and(|inode| Some(inode) == socket(other))
    }

    /// `None` if the scrape is not worth a row.
    pub fn rows_of(
        &mut self,
        outcome: Result<Reading, Miss>,
        failed_for: Duration,
        now_ns: u64,
    ) -> Option<Reading> {
        let reading = match outcome {
            Ok(reading) => {
                self.answered_ns.get_or_insert(now_ns);
                (self.row.kind, self.missed) = (Some(reading.kind.into()), None);
                reading
            }
            Err(miss) => {
                let is_said = |(reason, said_ns): &(String, u64)| {
                    *reason == miss.reason && now_ns < said_ns + THINNED_NS
                };
                if miss.is_refusal()
                    && failed_for > PATIENCE
                    && self.missed.as_ref().is_some_and(is_said)
                {
                    return None;
                }
                self.missed = Some((miss.reason.clone(), now_ns));
                let sample = ServerSample { missing: Some(miss.reason), ..ServerSample::default() };
                Reading { samples: vec![sample], ..Reading::default() }
            }
        };
        (!self.is_twin).then_some(reading)
    }

    pub fn seeker(&self) -> Option<Seeker<'_>> {
        let family = &self.listener.as_ref()?.family;
        Some(Seeker { family, run: self.row.run.as_ref(), is_scraped: self.target.is_some() })
    }

    /// A process gets another number when tracing takes it up.
    pub fn identify(&mut self, now_ns: u64, census: &mut Census) {
        let Some(listener) = &self.listener else { return };
        let pid = listener.pid();
        let is_new = self.row.process.is_none() && census.traced(pid).is_some();
        if is_new || listener.family.lives() {
            self.row.run = ties::run_of(pid, census).or(self.row.run.take());
            self.row.process = listener.descriptor.map(|_| census.holder(pid, now_ns));
        }
    }

    /// The holders that are settled by now, for [`tie`](Self::tie).
    pub fn choose(
        &self,
        holders: &Holders,
        rivals: &[Seeker],
        now_ns: u64,
    ) -> Option<(usize, Vec<i64>)> {
        let is_settled = |since_ns| self.ended_ns.is_some() || since_ns + SETTLING_NS <= now_ns;
        let in_its_time = holders.0.iter().filter(|(_, holder)| {
            self.met_ns < holder.last_ns + LISTING_LAG_NS
                && self.ended_ns.is_none_or(|end_ns| holder.first_ns <= end_ns)
        });
        let (up, chosen) = self.seeker()?.choose(in_its_time, rivals)?;
        // A server that is loading has yet to take its own GPU.
        let since_ns = if up == 0 { self.met_ns } else { self.answered_ns? };
        let own = self.listener.as_ref()?.family.identity();
        let chosen = chosen.into_iter().filter(|(_, holder)| {
            holder.family.identity() == own || is_settled(since_ns.max(holder.first_ns))
        });
        self.nearest
            .is_none_or(|nearest| up <= nearest)
            .then(|| (up, chosen.map(|c| c.0).collect()))
    }

    pub fn tie(&mut self, (up, holders): (usize, Vec<i64>)) {
        for holder in holders {
            self.nearest = Some(up);
            self.unwritten.extend(self.holders.insert(holder).then_some(holder));
        }
    }

    pub fn flush(&mut self, flush: &Flush, known: &Holders, evidence: &mut Evidence) {
        // Most ports that a command calls are not a model server's.
        if self.is_twin || (self.target.is_none() && self.nearest.is_none()) {
            return;
        }
        if self.written.replace(self.row.clone()).as_ref() != Some(&self.row) || flush.repeat {
            evidence.add(flush.stamp([self.row.clone()], |row| &mut row.ts));
        }
        self.holders.retain(|number| known.0.contains_key(number));
        let mut due = std::mem::take(&mut self.unwritten);
        if flush.repeat {
            due = self.holders.iter().copied().collect();
        }
        let server = self.row.server;
        let rows =
            due.into_iter().map(|process| ServerHolder { server, process, ts: Timestamp(0) });
        evidence.add(flush.stamp(rows, |row| &mut row.ts));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_closed_for_a_day_gets_a_row_a_minute() {
        let mut life = Life::default();
        let is_written = |second: &u64| {
            let failed_for = Duration::from_secs(*second);
            life.rows_of(Err(Miss::not_listening()), failed_for, second * SECOND_NS).is_some()
        };
        assert_eq!((0..86_400).filter(is_written).count(), 600 + 1430);
        let day = Duration::from_secs(86_400);
        assert!(life.rows_of(Err(Miss::new("loading", "")), day, 86_400 * SECOND_NS).is_some());
    }
}
