//! Takes the marks that programs send about themselves.
//!
//! A message never says whose it is. The kernel names its sender, and the sender's run gets the mark.

mod book;
mod connection;
mod limits;
mod listener;
mod otlp;
mod sender;
mod settings;
mod wire;

use std::process::Command;

use whyidle_pipeline::Evidence;

use self::book::Book;
use self::connection::Connections;
use self::listener::Listener;
use self::sender::Runs;
pub(crate) use self::settings::parse_otlp_address;
pub use self::settings::{DEFAULT_SOCKET, Flags, SOCKET_VARIABLE, Settings, socket_address};
use crate::Warn;
use crate::census::Census;
use crate::clock::{self, MILLISECOND_NS};
use crate::flush::Flush;
use crate::scope::Scope;

/// Marks carry their own times, so they can wait in their sockets.
const READ_EVERY_NS: u64 = 50 * MILLISECOND_NS;
const REVIEW_EVERY_NS: u64 = 500 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct MarkSource {
    listener: Option<Listener>,
    connections: Connections,
    spans: Option<otlp::Receiver>,
    book: Book,
    read_ns: u64,
    reviewed_ns: u64,
    is_finishing: bool,
}

impl MarkSource {
    /// For the daemon.
    pub fn of_host(settings: &Settings, warn: Warn) -> Self {
        let listener = settings.socket.clone().map(|socket| Listener::keep(socket, warn));
        let spans = settings.otlp.map(|address| otlp::Receiver::keep(address, warn));
        Self::with(listener, spans, warn)
    }

    /// For `record`. It tells `command` where to send.
    pub fn of_command(settings: &Settings, command: &mut Command, warn: Warn) -> Self {
        let spans = settings.otlp.map(|address| otlp::Receiver::of_command(address, command, warn));
        Self::with(Some(Listener::of_command(command)), spans, warn)
    }

    fn with(
        listener: Option<anyhow::Result<Listener>>,
        spans: Option<anyhow::Result<otlp::Receiver>>,
        warn: Warn,
    ) -> Self {
        let tell = |error: &anyhow::Error| warn(&format!("{error:#}"));
        let listener = listener.and_then(|started| started.inspect_err(tell).ok());
        let spans = spans.and_then(|started| started.inspect_err(tell).ok());
        Self { listener, spans, ..Self::default() }
    }

    pub fn poll(&mut self, census: &Census, scope: Option<&Scope>) {
        let (now_ns, runs) = (clock::now_ns(), Runs { census, scope });
        if now_ns < self.read_ns + READ_EVERY_NS && !self.is_finishing {
            return;
        }
        self.read_ns = now_ns;
        let is_review = now_ns >= self.reviewed_ns + REVIEW_EVERY_NS || self.is_finishing;
        // First, so that a state which has waited is in place before the next one comes.
        if is_review {
            self.reviewed_ns = now_ns;
            self.book.review(&runs, now_ns);
        }
        if let Some(listener) = &self.listener {
            self.connections.add(listener.arrivals(self.is_finishing));
        }
        self.connections.read(&mut self.book, &runs, is_review, self.is_finishing);
        if let Some(spans) = &self.spans {
            spans.deliver(&mut self.book, &runs);
        }
        self.book.close_exited(&runs, now_ns);
    }

    /// Whether anything since the last call is a reason to poll again soon. Senders of spans wait for a poll.
    pub fn take_news(&mut self) -> bool {
        self.connections.take_news() || self.spans.is_some() || self.book.awaits_an_exit()
    }

    /// The next poll and flush are the last.
    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    pub fn flush(&mut self, flush: &Flush, census: &Census, evidence: &mut Evidence) {
        if self.is_finishing {
            // A command's run ends with its recording. The daemon's runs go on.
            self.book.finish(flush.to_ns, census.command().is_some());
        }
        evidence.add(self.book.rows(flush, census));
        evidence.add(self.book.drops.events(flush, self.is_finishing));
    }
}
