//! Reads what the senders have written, a bounded amount from each.
//!
//! Each has a socket buffer of its own, so one that floods fills only that.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::book::{Author, Book, Until};
use super::limits::{Allowance, Now, Refusal, SENDER_PER_SECOND};
use super::listener::Arrival;
use super::sender::{Party, Runs, Sender};
use super::wire::{self, Line, MAX_LINE_BYTES};
use crate::proc::files;

const MOST_OPEN: usize = 1024;
/// What one poll reads from each, until it has read the total; then the least.
const SHARE_BYTES: usize = 32 << 10;
const TOTAL_BYTES: usize = 128 << 10;
const LEAST_BYTES: usize = 2 << 10;
/// The least shrinks to a share of this, so that many floods cost no more than a few.
const ALL_LEAST_BYTES: usize = 512 << 10;
/// The last poll reads all that a socket's buffer holds by default.
const LAST_SHARE_BYTES: usize = 512 << 10;
const LAST_TOTAL_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Connections {
    open: Vec<Connection>,
    has_read: bool,
}

struct Connection {
    stream: UnixStream,
    sender: Arc<Sender>,
    /// Known once it has said hello.
    source: Option<&'static str>,
    /// A line that has not ended yet.
    rest: Vec<u8>,
    /// The book's number for each of the sender's ids.
    open: HashMap<u64, i64>,
    allowance: Allowance,
    was_told: bool,
}

impl Connections {
    pub fn add(&mut self, arrivals: Vec<Arrival>) {
        self.open.extend(arrivals.into_iter().map(|(stream, sender)| Connection {
            stream,
            sender: Arc::new(sender),
            source: None,
            rest: Vec::new(),
            open: HashMap::new(),
            allowance: Allowance::default(),
            was_told: false,
        }));
    }

    /// Whether any has written or closed since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_read)
    }

    /// With `is_review`, also lets go of senders whose socket has outlived them in a child.
    pub fn read(&mut self, book: &mut Book, runs: &Runs, is_review: bool, is_last: bool) {
        let (share, mut left) =
            if is_last { (LAST_SHARE_BYTES, LAST_TOTAL_BYTES) } else { (SHARE_BYTES, TOTAL_BYTES) };
        let least = LEAST_BYTES.min(ALL_LEAST_BYTES / self.open.len().max(1));
        self.open.retain_mut(|connection| {
            let has_exited =
                is_review && !connection.open.is_empty() && !connection.sender.is_alive();
            let limit = share.min(left).max(least);
            let read = connection.read(limit, book, runs);
            self.has_read |= read != Some(0);
            left = left.saturating_sub(read.unwrap_or(0));
            let goes_on = read.is_some_and(|bytes| !has_exited || bytes == limit);
            if !goes_on {
                connection.end(book, runs);
            }
            goes_on
        });
        self.make_room(book, runs);
    }

    /// Closes the newest connections of whoever has the most.
    fn make_room(&mut self, book: &mut Book, runs: &Runs) {
        while self.open.len() as u64 > *files::FOR_MARKS {
            let mut counts = HashMap::<_, (usize, usize)>::new();
            for (at, connection) in self.open.iter().enumerate() {
                let count = counts.entry(connection.sender.group).or_default();
                *count = (count.0 + 1, at);
            }
            let Some((_, newest)) = counts.into_values().max() else { return };
            let mut connection = self.open.remove(newest);
            let party = runs.party_of(&connection.sender);
            connection.refuse(book, party.as_ref(), Refusal::Crowd);
            connection.end(book, runs);
        }
    }
}

impl Connection {
    /// The number of bytes that were read, or `None` if the connection is over.
    fn read(&mut self, limit: usize, book: &mut Book, runs: &Runs) -> Option<usize> {
        let mut bytes = std::mem::take(&mut self.rest);
        let before = bytes.len();
        let outcome = (&self.stream).take(limit as u64).read_to_end(&mut bytes);
        let count = bytes.len() - before;
        let is_over =
            outcome.map_or_else(|why| why.kind() != ErrorKind::WouldBlock, |_| count < limit);
        if count == 0 && !is_over {
            self.rest = bytes;
            return Some(0);
        }
        let (now, party) = (Now::read(), runs.party_of(&self.sender));
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            let is_whole = line.ends_with(b"\n");
            if line.len() > MAX_LINE_BYTES || (!is_whole && is_over) {
                self.refuse(book, party.as_ref(), Refusal::Malformed);
                return None;
            }
            if !is_whole {
                self.rest = line.into();
            } else if let Err(why) = self.take(&String::from_utf8_lossy(line), &party, book, now) {
                self.refuse(book, party.as_ref(), why);
                // Nothing more is read in a format that is not known.
                self.source?;
            }
        }
        (!is_over).then_some(count)
    }

    fn take(
        &mut self,
        line: &str,
        party: &Option<Party>,
        book: &mut Book,
        now: Now,
    ) -> Result<(), Refusal> {
        let line = wire::parse(line).ok_or(Refusal::Malformed)?;
        let at = |time| now.place(time).unwrap_or(now.ns);
        let Some(source) = self.source else {
            let Line::Hello { source } = line else { return Err(Refusal::Malformed) };
            self.source = Some(source);
            return Ok(());
        };
        let mark = match line {
            Line::Hello { .. } => return Err(Refusal::Malformed),
            // An end is never refused. Its beginning may have been.
            Line::End { id, time } => {
                self.open.remove(&id).into_iter().for_each(|number| book.close(number, at(time)));
                return Ok(());
            }
            Line::Lost { count } => {
                let party = party.as_ref().ok_or(Refusal::Outsider)?;
                book.drops.count(party.run(), Refusal::Unsent, count.into());
                return Ok(());
            }
            Line::Begin { id, .. } if self.open.contains_key(&id) => {
                return Err(Refusal::Malformed);
            }
            Line::Begin { .. } if self.open.len() >= MOST_OPEN => return Err(Refusal::Crowd),
            Line::Begin { time, name, .. } => (name, at(time), Until::Closed),
            Line::Moment { time, name } => (name, at(time), Until::Time(at(time))),
            Line::State { time, name } => (name, at(time), Until::NextState),
            Line::UntilExit { time, name } => (name, at(time), Until::Exit),
        };
        let party = party.clone().ok_or(Refusal::Outsider)?;
        if mark.2 == Until::NextState && party.run().is_some() {
            book.end_state(&party, mark.1);
        }
        if !self.allowance.take(SENDER_PER_SECOND, now.ns) {
            return Err(Refusal::Rate);
        }
        let number =
            book.add(&Author { sender: Arc::clone(&self.sender), source, party }, mark, now.ns)?;
        if let Line::Begin { id, .. } = line {
            self.open.insert(id, number);
        }
        Ok(())
    }

    fn refuse(&mut self, book: &mut Book, party: Option<&Party>, why: Refusal) {
        book.drops.count(party.and_then(Party::run), why, 1);
        if !std::mem::replace(&mut self.was_told, true) {
            let _ = self.stream.write_all(format!("dropped {}\n", why.reason()).as_bytes());
        }
    }

    fn end(&mut self, book: &mut Book, runs: &Runs) {
        let end_ns = runs.exit_ns(&self.sender).unwrap_or_else(crate::clock::now_ns);
        self.open.drain().for_each(|(_, number)| book.close(number, end_ns));
    }
}
