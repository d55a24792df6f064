//! The targets. Each has a task of its own on one thread, which starts with the first of them.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout_at;

use super::follower::{Follower, Scrape};
use super::probe::Miss;
use super::settings::{Settings, Target};
use crate::clock::Clock;

/// How a target is doing, for `/healthz` and `/metrics`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TargetHealth {
    pub target: String,
    pub source: &'static str,
    pub pod: Option<String>,
    pub kind: Option<&'static str>,
    /// `up`, or why the last scrape gave nothing.
    pub state: String,
    pub scrapes: u64,
    pub failures: u64,
    /// How many holders of GPUs work for its server.
    pub holders: usize,
}

pub struct Entry {
    pub id: u64,
    pub target: Target,
    pub health: TargetHealth,
    /// The last one, and since when there has been no page.
    pub miss: Option<(Miss, Instant)>,
    /// The last one that says more than that the server has gone.
    pub telling_miss: Option<Miss>,
    /// When the user was last warned, and whether a page has come since.
    pub warned: Option<(Instant, bool)>,
    /// Whether any of its servers has had a holder, or may have through its run.
    pub was_tied: bool,
    /// Whether one of them ended before it was seen at rest.
    pub has_lost_tokens: bool,
    /// Which of them was at work at the last good scrape.
    working_life: Option<u32>,
    task: AbortHandle,
}

impl Entry {
    /// A page that is not a model server's is none of the agent's business.
    pub fn is_shown(&self) -> bool {
        self.health.scrapes > 0 && (self.health.kind.is_some() || !self.target.is_tentative())
    }

    fn note(&mut self, scrape: &Scrape) {
        self.health.scrapes += 1;
        let is_gone = scrape.outcome.as_ref().is_err_and(Miss::is_refusal);
        self.has_lost_tokens |=
            self.working_life.is_some_and(|life| is_gone || life != scrape.life);
        match &scrape.outcome {
            Ok(reading) => {
                (self.health.kind, self.health.state) = (Some(reading.kind), "up".into());
                self.warned.iter_mut().for_each(|(_, has_recovered)| *has_recovered = true);
                self.miss = None;
                self.working_life = reading.shows_work().then_some(scrape.life);
            }
            Err(miss) => {
                self.health.failures += 1;
                self.health.state.clone_from(&miss.reason);
                let since = self.miss.take().map_or_else(Instant::now, |(_, since)| since);
                self.miss = Some((miss.clone(), since));
                if !miss.is_departure() || self.telling_miss.is_none() {
                    self.telling_miss = Some(miss.clone());
                }
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Roster {
    pub entries: Vec<Entry>,
    settings: Settings,
    clock: Clock,
    /// The thread ends when the sender is dropped.
    thread: Option<(Handle, oneshot::Sender<()>)>,
    sender: Option<Sender<(u64, Scrape)>>,
    scrapes: Receiver<(u64, Scrape)>,
    is_finishing: watch::Sender<bool>,
    last_id: u64,
}

impl Roster {
    pub fn new(settings: Settings, clock: Clock) -> Self {
        let (sender, scrapes) = mpsc::channel();
        Self {
            entries: Vec::new(),
            settings,
            clock,
            thread: None,
            sender: Some(sender),
            scrapes,
            is_finishing: watch::Sender::new(false),
            last_id: 0,
        }
    }

    /// A server that starts after `since_ns` is counted from zero.
    pub fn add(&mut self, target: Target, since_ns: u64) -> std::io::Result<()> {
        let Some(sender) = self.sender.clone() else { return Ok(()) };
        let (runtime, _) = match &mut self.thread {
            Some(thread) => thread,
            none => none.insert(spawn()?),
        };
        self.last_id += 1;
        let (id, mut is_finishing) = (self.last_id, self.is_finishing.subscribe());
        let mut follower = Follower::new(target.clone(), &self.settings, self.clock, since_ns);
        let task = runtime.spawn(async move {
            loop {
                let (is_last, began) = (*is_finishing.borrow(), tokio::time::Instant::now());
                let scrape = follower.scrape().await;
                let due = began + follower.pause_after(&scrape);
                if sender.send((id, scrape)).is_err() || is_last {
                    return;
                }
                let woken = timeout_at(due, is_finishing.wait_for(|is| *is)).await;
                if woken.is_ok_and(|change| change.is_err()) {
                    return;
                }
            }
        });
        let health = TargetHealth {
            target: target.name(),
            source: target.source(),
            pod: target.pod.as_ref().map(|pod| pod.name.clone()),
            ..TargetHealth::default()
        };
        let (task, miss, telling_miss, warned) = (task.abort_handle(), None, None, None);
        self.entries.push(Entry {
            id,
            target,
            health,
            miss,
            telling_miss,
            warned,
            was_tied: false,
            has_lost_tokens: false,
            working_life: None,
            task,
        });
        Ok(())
    }

    /// The next scrape, if one comes by `deadline`.
    pub fn next(&mut self, deadline: Instant) -> Option<(&Entry, Scrape)> {
        loop {
            let patience = deadline.saturating_duration_since(Instant::now());
            let (id, scrape) = match patience {
                Duration::ZERO => self.scrapes.try_recv().ok()?,
                _ => self.scrapes.recv_timeout(patience).ok()?,
            };
            if let Some(at) = self.entries.iter().position(|entry| entry.id == id) {
                self.entries[at].note(&scrape);
                return Some((&self.entries[at], scrape));
            }
        }
    }

    /// Has each target scraped once more. After those, [`next`](Self::next) waits no longer.
    pub fn finish(&mut self) {
        self.sender = None;
        self.is_finishing.send_replace(true);
    }
}

fn spawn() -> std::io::Result<(Handle, oneshot::Sender<()>)> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .thread_name("whyidle-search")
        .build()?;
    let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
    let work = move || {
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    };
    thread::Builder::new().name("whyidle-scrape".into()).spawn(work)?;
    Ok((handle, stop))
}
