//! Scrapes model servers, and ties each to the processes that hold its GPUs.
//!
//! `follower`, `probe` and `listener` run on a thread of this module's. The rest runs on
//! the sampling thread, and waits for that one only when a recording starts and ends.

pub(crate) mod annotations;
mod calls;
mod follower;
mod life;
mod listener;
mod notices;
mod pods;
mod probe;
mod readings;
mod roster;
pub(crate) mod settings;
mod ties;
pub(crate) mod token;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::Server;

use self::calls::Calls;
use self::follower::Scrape;
use self::life::Life;
pub(crate) use self::notices::check;
use self::pods::PodTargets;
use self::probe::Miss;
use self::readings::Readings;
use self::roster::Roster;
pub(crate) use self::roster::TargetHealth;
use self::settings::{Annotations, MAX_TARGETS};
pub use self::settings::{Flags, Settings};
use self::ties::Holders;
use crate::Warn;
use crate::census::Census;
use crate::clock::{self, Clock, SECOND_NS};
use crate::flush::Flush;
use crate::scope::Scope;

/// For the scrapes before and after a command, and for the last look at whom it called.
const PATIENCE: Duration = Duration::from_millis(1500);
/// A server that has ended is kept a little, in case a flush is lost.
const KEPT_NS: u64 = 20 * SECOND_NS;
const MAX_CALLED: usize = 256;

pub(crate) struct ServerSource {
    /// The run of the command, if one is recorded.
    command: Option<String>,
    annotations: Annotations,
    roster: Roster,
    pods: PodTargets,
    calls: Calls,
    holders: Holders,
    lives: Vec<Life>,
    last_server: i64,
    readings: Readings,
    start_ns: u64,
    pods_due_ns: u64,
    is_finished: bool,
    warn: Warn,
}

impl ServerSource {
    /// For the daemon.
    pub fn start(settings: &Settings, warn: Warn) -> Self {
        let (clock, start_ns) = (Clock::read(), clock::now_ns());
        let mut roster = Roster::new(settings.clone(), clock);
        for target in &settings.targets {
            if roster.entries.iter().any(|entry| entry.health.target == target.name()) {
                continue;
            }
            if roster.entries.len() == MAX_TARGETS {
                warn(&format!("only the first {MAX_TARGETS} targets are scraped"));
                break;
            }
            if let Err(error) = roster.add(target.clone(), start_ns) {
                warn(&format!("{} is not scraped: {error}", target.name()));
            }
        }
        Self {
            command: None,
            annotations: settings.annotations,
            roster,
            pods: PodTargets::default(),
            calls: Calls::default(),
            holders: Holders::default(),
            lives: Vec::new(),
            last_server: 0,
            readings: Readings::new(clock),
            start_ns,
            pods_due_ns: 0,
            is_finished: false,
            warn,
        }
    }

    /// For `record`. A server that is running already is read before the command can call it.
    pub fn of_command(settings: &Settings, run: &str, warn: Warn) -> Self {
        let mut source = Self { command: Some(run.into()), ..Self::start(settings, warn) };
        let deadline = Instant::now() + PATIENCE;
        let is_unread = |source: &Self| source.roster.entries.iter().any(|e| e.health.scrapes == 0);
        while is_unread(&source) && source.receive(deadline) {}
        source
    }

    /// `holders` are the pids that NVML has just named, and `scope` is the daemon's.
    pub fn poll(&mut self, census: &mut Census, holders: &[i32], scope: Option<&Scope>) {
        let now_ns = clock::now_ns();
        if let Some(scope) = scope.filter(|_| self.pods_due_ns <= now_ns) {
            self.pods_due_ns = now_ns + SECOND_NS / 2;
            let (asked, times) = ((scope, self.annotations), (self.start_ns, now_ns));
            self.pods.renew(asked, &mut self.roster, times, self.warn);
            for life in &mut self.lives {
                let mut pods = scope.pods().filter(|_| life.pod_uid.is_some());
                let found = pods.find(|(pod, _)| pod.uid == life.pod_uid);
                life.row.run = found.map(|(_, run)| run.into()).or(life.row.run.take());
            }
        }
        if self.command.is_some() || !self.roster.entries.is_empty() {
            self.holders.note(holders, now_ns, census);
        }
        let now = Instant::now();
        while self.receive(now) {}
    }

    /// False if no scrape came by `deadline`.
    fn receive(&mut self, deadline: Instant) -> bool {
        let Some((entry, scrape)) = self.roster.next(deadline) else { return false };
        // A server that ended with the command has no successor to wait for.
        let is_over = self.is_finished && scrape.outcome.as_ref().is_err_and(Miss::is_departure);
        if !entry.is_shown() || is_over {
            return true;
        }
        let Scrape { life: number, listener, asked_at, at, outcome } = scrape;
        let (key, now_ns) = (Some((entry.id, number)), clock::now_ns());
        let place = self.lives.iter().position(|life| life.target == key).unwrap_or_else(|| {
            let is_earlier = |life: &&mut Life| life.target.is_some_and(|(id, _)| id == entry.id);
            for earlier in self.lives.iter_mut().filter(is_earlier) {
                earlier.ended_ns.get_or_insert(now_ns);
            }
            self.last_server += 1;
            let (source, port) = (entry.target.source().into(), entry.target.port().into());
            let mut life =
                Life::new(Server { server: self.last_server, source, port, ..Server::default() });
            life.target = key;
            life.page = entry.target.page();
            life.pod_uid = entry.target.pod.as_ref().map(|pod| pod.uid.clone());
            self.lives.push(life);
            self.lives.len() - 1
        });
        listener.into_iter().for_each(|listener| self.lives[place].meet(listener, now_ns));
        if outcome.is_ok() {
            let is_twin = self.lives.iter().any(|other| self.lives[place].is_twin_of(other));
            self.lives[place].is_twin = is_twin;
        }
        let life = &mut self.lives[place];
        let failed_for = entry.miss.as_ref().map(|(_, since)| since.elapsed()).unwrap_or_default();
        if let Some(reading) = life.rows_of(outcome, failed_for, now_ns) {
            self.readings.add(life.row.server, asked_at, at, reading);
        }
        true
    }

    /// Before the last flush.
    pub fn finish(&mut self) {
        self.is_finished = true;
        self.roster.finish();
        let deadline = Instant::now() + PATIENCE;
        while self.receive(deadline) {}
    }

    pub fn health(&self) -> Vec<TargetHealth> {
        let shown = self.roster.entries.iter().filter(|entry| entry.is_shown());
        shown.map(|entry| entry.health.clone()).collect()
    }

    /// `peers` are those that traced threads have waited for.
    pub fn flush(
        &mut self,
        flush: &Flush,
        peers: HashSet<SocketAddr>,
        census: &mut Census,
        evidence: &mut Evidence,
    ) {
        let now_ns = clock::now_ns();
        self.follow_calls(peers, now_ns, census);
        for life in &mut self.lives {
            if life.ended_ns.is_none_or(|end_ns| end_ns > flush.from_ns) {
                life.identify(now_ns, census);
            }
            let goes_on = match life.target {
                Some((id, _)) => self.roster.entries.iter().any(|entry| entry.id == id),
                None => life.listener.as_ref().is_some_and(|listener| listener.is_there()),
            };
            life.ended_ns = life.ended_ns.or((self.is_finished || !goes_on).then_some(now_ns));
        }
        let rivals = self.lives.iter().filter_map(Life::seeker).filter(|one| one.is_scraped);
        let rivals: Vec<_> = rivals.collect();
        let choices = self.lives.iter().map(|life| life.choose(&self.holders, &rivals, now_ns));
        for (choice, life) in Vec::from_iter(choices).into_iter().zip(&mut self.lives) {
            choice.into_iter().for_each(|choice| life.tie(choice));
            life.flush(flush, &self.holders, evidence);
        }
        self.readings.flush(flush, evidence);
        self.report();
        self.lives.retain(|life| life.ended_ns.is_none_or(|end_ns| now_ns < end_ns + KEPT_NS));
        self.holders.forget_old(now_ns);
    }

    fn follow_calls(&mut self, mut peers: HashSet<SocketAddr>, now_ns: u64, census: &Census) {
        let Some(caller) = &self.command else { return };
        for life in self.lives.iter().filter(|life| life.ended_ns.is_none()) {
            life.row.peer.iter().flat_map(|peer| peer.parse()).for_each(|p| _ = peers.remove(&p));
        }
        self.calls.note(peers.into_iter(), now_ns);
        let strangers = self.holders.0.values().filter(|holder| holder.run.is_none());
        let strangers = strangers.map(|holder| holder.family.identity().0).collect();
        let patience = if self.is_finished { PATIENCE } else { Duration::ZERO };
        for (peer, listener) in self.calls.found(strangers, now_ns, patience) {
            // The census forgets a process that has ended since it was found.
            let is_commands = ties::run_of(listener.pid(), census).is_some()
                || census.command().is_some_and(|(_, pid)| listener.family.descends_from(pid));
            if is_commands || self.lives.len() >= MAX_CALLED {
                continue;
            }
            let (caller, port) = (Some(caller.clone()), peer.port().into());
            let is_it = |life: &&mut Life| {
                let known = life.listener.as_ref().map(|known| known.family.identity());
                known == Some(listener.family.identity()) && life.row.peer.is_none()
            };
            if let Some(scraped) = self.lives.iter_mut().find(is_it) {
                (scraped.row.caller, scraped.row.peer) = (caller, Some(peer.to_string()));
                continue;
            }
            self.last_server += 1;
            let (server, source, peer) = (self.last_server, "call".into(), Some(peer.to_string()));
            let mut life =
                Life::new(Server { server, source, port, caller, peer, ..Server::default() });
            life.meet(listener, now_ns);
            life.answered_ns = Some(now_ns);
            self.lives.push(life);
        }
    }

    fn report(&mut self) {
        for entry in &mut self.roster.entries {
            let is_its = |life: &&Life| life.target.is_some_and(|(id, _)| id == entry.id);
            for life in self.lives.iter().filter(is_its) {
                entry.health.holders = life.holders.len();
                entry.was_tied |= !life.holders.is_empty()
                    || self.holders.0.values().any(|h| h.run.is_some() && h.run == life.row.run);
            }
            let notice = match self.command {
                Some(_) if self.is_finished => notices::of_result(entry),
                Some(_) => notices::of_mistake(entry),
                None => notices::of_outage(entry),
            };
            notice.iter().for_each(|notice| (self.warn)(notice));
        }
    }
}
