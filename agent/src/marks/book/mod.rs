//! The marks that are open, not yet written, or waiting for their sender to become a run.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use whyidle_pipeline::tables::Mark;

use super::limits::{Allowance, Drops, Names, RUN_PER_SECOND, Refusal};
use super::sender::{Party, Runs, Sender};
use crate::census::Census;
use crate::clock::SECOND_NS;
use crate::flush::Flush;

/// For all runs together, and again for all that wait.
const MOST_HELD: usize = 16_384;
const MOST_HELD_BY_A_RUN: usize = 8192;
const MOST_HELD_WHILE_WAITING: usize = 2048;
/// The last quarter of the room is kept for parties that hold less than this.
const FEW: usize = 64;
/// So many of the processes whose exit ends a mark are looked for in one poll.
const LOOKS_PER_POLL: usize = 64;
const LONGEST_WAIT_NS: u64 = 3600 * SECOND_NS;

/// What ends a mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    Time(u64),
    /// A call of [`Book::close`].
    Closed,
    /// The run's next state. One without a name is only that.
    NextState,
    Exit,
}

/// Where marks come from.
pub struct Author {
    pub sender: Arc<Sender>,
    pub source: &'static str,
    pub party: Party,
}

struct Entry {
    name: Arc<str>,
    start_ns: u64,
    until: Until,
    sender: Arc<Sender>,
    source: &'static str,
    party: Party,
    /// Fixed by its first row.
    process: Option<Option<i64>>,
    is_written: bool,
}

#[derive(Default)]
struct Account {
    allowance: Allowance,
    /// Apart, since a tracing library's many names must not crowd out the program's own.
    names: Names,
    span_names: Names,
    held: usize,
    state: Option<i64>,
    state_changed_ns: u64,
}

#[derive(Default)]
pub struct Book {
    marks: BTreeMap<i64, Entry>,
    accounts: HashMap<Party, Account>,
    /// Each process with the marks that its exit ends, in the order of their turns.
    until_exit: VecDeque<(Arc<Sender>, Vec<i64>)>,
    /// By all that wait, and by all runs.
    held: [usize; 2],
    last_number: i64,
    pub drops: Drops,
}

impl Book {
    /// Returns the mark's number. The caller counts a refusal.
    pub fn add(
        &mut self,
        Author { sender, source, party }: &Author,
        (name, start_ns, until): (&str, u64, Until),
        now_ns: u64,
    ) -> Result<i64, Refusal> {
        let is_run = party.run().is_some();
        let account = self.accounts.entry(party.clone()).or_default();
        let most = if is_run { MOST_HELD_BY_A_RUN } else { MOST_HELD_WHILE_WAITING };
        let room = if account.held < FEW { MOST_HELD } else { MOST_HELD / 4 * 3 };
        let held = &mut self.held[usize::from(is_run)];
        if account.held >= most || *held >= room {
            return Err(Refusal::Crowd);
        }
        if !account.allowance.take(RUN_PER_SECOND, now_ns) {
            return Err(Refusal::Rate);
        }
        (account.held, *held) = (account.held + 1, *held + 1);
        let names = if *source == "otlp" { &mut account.span_names } else { &mut account.names };
        let name = if name.is_empty() { name.into() } else { names.admit(name) };
        // A moment from the shell is not about the `whyidle` that sent it.
        let is_of_run =
            until == Until::NextState || (*source == "command" && until == Until::Time(start_ns));
        let (sender, party, process) =
            (Arc::clone(sender), party.clone(), is_of_run.then_some(None));
        self.last_number += 1;
        let number = self.last_number;
        let entry =
            Entry { name, start_ns, until, sender, source, party, process, is_written: false };
        self.marks.insert(number, entry);
        match until {
            Until::NextState if is_run => self.enter_state(number),
            Until::Exit => self.await_exit(number),
            _ => {}
        }
        Ok(number)
    }

    pub fn close(&mut self, number: i64, end_ns: u64) {
        if let Some(entry) = self.marks.get_mut(&number) {
            entry.close(end_ns);
        }
    }

    /// No limit applies: a state that could not be ended would be wrong for the rest of the run.
    pub fn end_state(&mut self, party: &Party, at_ns: u64) {
        let Some(account) = self.accounts.get_mut(party) else { return };
        if at_ns >= account.state_changed_ns {
            account.state_changed_ns = at_ns;
            account.state.take().into_iter().for_each(|number| self.close(number, at_ns));
        }
    }

    fn enter_state(&mut self, number: i64) {
        let Entry { party, start_ns, name, .. } = &self.marks[&number];
        let (party, start_ns, has_name) = (party.clone(), *start_ns, !name.is_empty());
        self.end_state(&party, start_ns);
        let account = self.accounts.entry(party).or_default();
        match account.state_changed_ns {
            _ if !has_name => _ = self.marks.remove(&number),
            later_ns if later_ns > start_ns => self.close(number, later_ns),
            _ => (account.state, account.state_changed_ns) = (Some(number), start_ns),
        }
    }

    fn await_exit(&mut self, number: i64) {
        let sender = &self.marks[&number].sender;
        let process = |sender: &Sender| (sender.pid, sender.start_ticks);
        match self.until_exit.iter_mut().find(|(known, _)| process(known) == process(sender)) {
            Some((_, numbers)) => numbers.push(number),
            None => self.until_exit.push_back((Arc::clone(sender), vec![number])),
        }
    }

    pub fn close_exited(&mut self, runs: &Runs, now_ns: u64) {
        for _ in 0..self.until_exit.len().min(LOOKS_PER_POLL) {
            let Some((sender, mut numbers)) = self.until_exit.pop_front() else { return };
            if sender.is_alive() {
                // The end of their run may have closed them.
                numbers.retain(|number| self.marks.contains_key(number));
                self.until_exit.extend((!numbers.is_empty()).then_some((sender, numbers)));
            } else {
                let end_ns = runs.exit_ns(&sender).unwrap_or(now_ns);
                numbers.into_iter().for_each(|number| self.close(number, end_ns));
            }
        }
    }

    /// Whether a mark is to end with its process.
    pub fn awaits_an_exit(&self) -> bool {
        !self.until_exit.is_empty()
    }

    /// Gives waiting marks to the daemon's new runs, and closes those of runs that have ended.
    pub fn review(&mut self, runs: &Runs, now_ns: u64) {
        let Some(scope) = runs.scope.filter(|_| !self.accounts.is_empty()) else { return };
        if scope.runs() > 0 || self.held[1] > 0 {
            self.place_waiting(|sender| runs.party_of(sender));
        }
        self.end_runs(|run| scope.end_of_run(run, now_ns));
    }

    fn place_waiting(&mut self, party_of: impl Fn(&Sender) -> Option<Party>) {
        let (mut parties, mut states) = (HashMap::new(), Vec::new());
        for (number, entry) in self.marks.iter_mut().filter(|(_, one)| one.party.run().is_none()) {
            let party = parties
                .entry(Arc::as_ptr(&entry.sender))
                .or_insert_with(|| party_of(&entry.sender));
            if let Some(party @ Party::Run(_)) = party {
                entry.party = party.clone();
                self.accounts.entry(party.clone()).or_default();
                states
                    .extend((entry.until == Until::NextState).then_some((entry.start_ns, *number)));
            }
        }
        states.sort_unstable();
        // The run may have set a state since, and each of these ends before that.
        for (at, (_, number)) in states.iter().enumerate() {
            let party = &self.marks[number].party;
            let next = states[at + 1..].iter().find(|(_, next)| self.marks[next].party == *party);
            let changed_ns = self.accounts[party].state_changed_ns;
            if let Some((next_ns, _)) = next.filter(|(next_ns, _)| *next_ns < changed_ns) {
                self.close(*number, *next_ns);
            }
            self.enter_state(*number);
        }
    }

    fn end_runs(&mut self, end_of: impl Fn(&str) -> Option<u64>) {
        let ended =
            self.accounts.keys().filter_map(|party| Some((party.clone(), end_of(party.run()?)?)));
        for (party, end_ns) in ended.collect::<Vec<_>>() {
            let of_run = self.marks.values_mut().filter(|entry| entry.party == party);
            of_run.for_each(|entry| entry.close(end_ns));
            self.accounts.remove(&party);
        }
    }

    /// Nothing is later than the end of the recording, and nothing can wait any more.
    pub fn finish(&mut self, end_ns: u64, have_runs_ended: bool) {
        self.drop_waiting(|_| true);
        for entry in self.marks.values_mut() {
            entry.start_ns = entry.start_ns.min(end_ns);
            match entry.until {
                Until::Time(ns) => entry.until = Until::Time(ns.min(end_ns)),
                _ if have_runs_ended => entry.close(end_ns),
                _ => {}
            }
        }
    }

    fn drop_waiting(&mut self, is_stale: impl Fn(&Entry) -> bool) {
        let stale =
            self.marks.extract_if(.., |_, entry| entry.party.run().is_none() && is_stale(entry));
        let count = stale.filter(|(_, entry)| !entry.name.is_empty()).count();
        self.drops.count(None, Refusal::NoRun, count as u64);
    }

    /// The closed marks, which it then forgets, and the open ones so far.
    pub fn rows(&mut self, flush: &Flush, census: &Census) -> Vec<Mark> {
        self.drop_waiting(|entry| match entry.until {
            Until::Time(end_ns) => end_ns + LONGEST_WAIT_NS < flush.now_ns,
            Until::NextState => entry.start_ns + LONGEST_WAIT_NS < flush.now_ns,
            Until::Closed | Until::Exit => false,
        });
        let mut rows = Vec::new();
        self.marks.retain(|number, entry| {
            rows.extend(entry.row(*number, flush, census));
            entry.party.run().is_none() || !matches!(entry.until, Until::Time(_))
        });
        self.held = [0; 2];
        self.accounts.values_mut().for_each(|account| account.held = 0);
        for Entry { party, .. } in self.marks.values() {
            self.held[usize::from(party.run().is_some())] += 1;
            self.accounts.entry(party.clone()).or_default().held += 1;
        }
        self.accounts.retain(|party, account| party.run().is_some() || account.held > 0);
        rows
    }
}

impl Entry {
    fn close(&mut self, end_ns: u64) {
        if !matches!(self.until, Until::Time(_)) {
            self.until = Until::Time(end_ns.max(self.start_ns));
        }
    }

    fn row(&mut self, number: i64, flush: &Flush, census: &Census) -> Option<Mark> {
        let run = self.party.run()?.to_string();
        let (end_ns, is_open) = match self.until {
            Until::Time(end_ns) => (end_ns, false),
            _ => (flush.to_ns, true),
        };
        if end_ns < self.start_ns.max(flush.start_ns) {
            return None;
        }
        let end_ts = flush.clock.utc(end_ns);
        let mut ts = flush.clock.utc(self.start_ns.max(flush.start_ns));
        if std::mem::replace(&mut self.is_written, true) {
            // An end can be heard of after the midnight that followed it.
            ts = flush.growing_since(self.start_ns).min(ts.max(end_ts.day_start()));
        }
        let traced = || Some(census.sighting(self.sender.pid, self.sender.start_ticks)?.process);
        let process = *self.process.get_or_insert_with(traced);
        let (name, source) = (self.name.to_string(), self.source.into());
        Some(Mark { ts, end_ts, mark: number, name, run, process, source, is_open })
    }
}

#[cfg(test)]
mod tests;
