//! Follows one target through the lives of its servers.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::task::spawn_blocking;
use whyidle_metrics::exposition;
use whyidle_metrics::meter::{Meter, Reading};
use whyidle_pipeline::Timestamp;

use super::listener::Listener;
use super::probe::{HUNG_UP, Miss, NOT_LISTENING, Probe, TOO_LARGE};
use super::settings::{Settings, Target};
use crate::clock::{self, Clock, SECOND_NS};
use crate::scope::Family;

/// A model can take this long to load, and some servers' pages are empty until a request comes.
pub const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_TENTATIVE_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_SEARCH_GAP_NS: u64 = 600 * SECOND_NS;
/// A process reckons its start from a boot time that is in whole seconds.
const START_SLACK_US: i64 = 5_000_000;

pub struct Scrape {
    /// Which of the target's servers it is of.
    pub life: u32,
    pub listener: Option<Listener>,
    pub asked_at: Timestamp,
    pub at: Timestamp,
    pub outcome: Result<Reading, Miss>,
}

#[derive(Default)]
struct Life {
    number: u32,
    listener: Option<Listener>,
    /// From its first good page.
    meter: Option<Meter>,
    read_ns: u64,
    /// When its page last had nothing on it.
    empty_ns: Option<u64>,
    /// When its listener was first and last looked for in vain.
    searched_ns: Option<(u64, u64)>,
}

pub struct Follower {
    target: Target,
    probe: Probe,
    interval: Duration,
    clock: Clock,
    /// All that a server has done is yet to be counted, if it started after this.
    since_ns: u64,
    life: Life,
    /// Earlier servers that live on, and could take the port again.
    counted: Vec<Family>,
    /// `None` until the server has been asked.
    model: Option<Option<String>>,
    failing_since_ns: Option<u64>,
    is_recognized: bool,
}

impl Follower {
    pub fn new(target: Target, settings: &Settings, clock: Clock, since_ns: u64) -> Self {
        Self {
            probe: Probe::new(&target, settings),
            is_recognized: !target.is_tentative(),
            target,
            interval: settings.interval,
            clock,
            since_ns,
            life: Life::default(),
            counted: Vec::new(),
            model: None,
            failing_since_ns: None,
        }
    }

    pub async fn scrape(&mut self) -> Scrape {
        let mut is_lost = self.life.listener.as_ref().is_some_and(|known| !known.is_there());
        if is_lost {
            self.probe.hang_up();
            self.model = None;
        }
        let refusal = self.check_owner(&mut is_lost).await.err();
        let asked_ns = clock::now_ns();
        let (mut page, address) = match refusal {
            Some(miss) => (Err(miss), None),
            None => self.fetch().await,
        };
        let at_ns = clock::now_ns();
        if address.is_some() && (is_lost || self.is_time_to_search(page.is_ok())) {
            let found = search(address, Listener::behind).await;
            // It took the port after another had answered.
            if found.as_ref().is_some_and(|found| found.started_ns() > at_ns) {
                page = Err(Miss::not_listening());
            }
            self.meet(found);
        } else if is_lost && self.life.listener.as_ref().is_some_and(|one| !one.family.lives()) {
            self.meet(None);
        }
        let outcome = page.and_then(|page| self.read(&page, at_ns));
        self.failing_since_ns = outcome.is_err().then(|| self.failing_since_ns.unwrap_or(at_ns));
        self.is_recognized |= outcome.is_ok();
        Scrape {
            life: self.life.number,
            listener: self.life.listener.clone(),
            asked_at: self.clock.utc(asked_ns),
            at: self.clock.utc(at_ns),
            outcome,
        }
    }

    async fn fetch(&mut self) -> (Result<String, Miss>, Option<SocketAddr>) {
        let mut answer = self.probe.fetch().await;
        match &answer.page {
            Ok(page) if self.model.is_none() => self.name_model(page).await,
            Err(miss) if miss.reason == NOT_LISTENING => self.model = None,
            // So does a published port, until the server in the container listens.
            Err(miss) if miss.reason == HUNG_UP && self.life.meter.is_none() => {
                answer.page = Err(Miss::not_listening().with("it hangs up"));
            }
            _ => {}
        }
        (answer.page, answer.address)
    }

    async fn name_model(&mut self, page: &str) {
        let Ok(reading) = measure(&mut Meter::default(), page, Timestamp::now()) else { return };
        let mut model = self.target.model.clone().or_else(|| self.target.queried_model());
        if model.is_none() && reading.samples.iter().any(|sample| sample.model.is_none()) {
            model = self.probe.ask_model(reading.kind).await;
        }
        self.model = Some(model);
    }

    /// On the host's network, a pod could name the port of any other program.
    async fn check_owner(&mut self, is_lost: &mut bool) -> Result<(), Miss> {
        let Some(pod) = self.target.pod.clone().filter(|pod| pod.shares_address) else {
            return Ok(());
        };
        if self.life.listener.is_some() && !*is_lost {
            return Ok(());
        }
        match search(self.probe.address(), Listener::at).await {
            Some(found) if found.family.is_in_pod(&pod.uid) => {
                self.meet(Some(found));
                *is_lost = false;
                Ok(())
            }
            Some(_) => Err(Miss::new("another's port", "name a port that the pod listens on")),
            None => Err(Miss::not_listening()),
        }
    }

    fn is_time_to_search(&self, has_page: bool) -> bool {
        let Life { listener, searched_ns, meter, .. } = &self.life;
        let is_due = |(first_ns, last_ns): (u64, u64)| {
            clock::now_ns() - last_ns >= (last_ns - first_ns).min(LONGEST_SEARCH_GAP_NS)
        };
        let is_first_page = has_page && meter.is_none() && self.model.is_some();
        listener.is_none() && (is_first_page || searched_ns.is_none_or(is_due))
    }

    /// Takes note of who has the port now.
    fn meet(&mut self, found: Option<Listener>) {
        let goes_on = match (&self.life.listener, &found) {
            (None, _) => true,
            (Some(_), None) => false,
            // A server that forks to the background keeps its socket; so does systemd for the next.
            (Some(old), Some(new)) => {
                old.family.identity() == new.family.identity()
                    || (old.inode == new.inode && new.started_ns() < self.life.read_ns)
            }
        };
        let now_ns = clock::now_ns();
        if !goes_on {
            self.counted.extend(self.life.listener.take().map(|old| old.family));
            self.counted.retain(Family::lives);
            self.life = Life { number: self.life.number + 1, ..Life::default() };
            self.failing_since_ns = None;
        } else if found.is_none() {
            let first_ns = self.life.searched_ns.map_or(now_ns, |(first_ns, _)| first_ns);
            self.life.searched_ns = Some((first_ns, now_ns));
        } else if self.life.listener.is_none() {
            self.failing_since_ns = None;
        }
        self.life.listener = found;
    }

    fn read(&mut self, page: &str, at_ns: u64) -> Result<Reading, Miss> {
        if exposition::lines(page).next().is_none() {
            self.life.empty_ns = Some(at_ns);
            return Err(Miss::empty());
        }
        let is_first = self.life.meter.is_none();
        let mut meter = self.life.meter.take().unwrap_or_else(|| self.first_meter(page));
        let reading = measure(&mut meter, page, self.clock.utc(at_ns));
        self.life.meter = (reading.is_ok() || !is_first).then_some(meter);
        let mut reading = reading?;
        self.life.read_ns = at_ns;
        let samples = reading.samples.iter_mut().map(|sample| &mut sample.model);
        let models = samples.chain(reading.latencies.iter_mut().map(|row| &mut row.model));
        for model in models.filter(|model| model.is_none()) {
            *model = self.model.clone().flatten();
        }
        Ok(reading)
    }

    fn first_meter(&self, page: &str) -> Meter {
        let is_new = |listener: &&Listener| {
            self.counted.iter().all(|old| old.identity() != listener.family.identity())
        };
        let own =
            self.life.listener.as_ref().filter(|listener| !listener.is_relay()).filter(is_new);
        // `/proc` rounds a start down to a hundredth of a second, and `record` starts its command sooner.
        let started_ns =
            own.map(Listener::started_ns).filter(|ns| ns + 10_000_000 >= self.since_ns);
        let says_older = || {
            let earliest = self.clock.utc(self.since_ns).0 - START_SLACK_US;
            let mut samples = exposition::samples(page).flatten();
            let start = samples.find(|sample| sample.name == "process_start_time_seconds");
            start.is_some_and(|start| start.value * 1e6 < earliest as f64)
        };
        // A server that shows a counter only once it grows had done nothing while it showed none.
        let zero_ns = started_ns.or(self.life.empty_ns).filter(|_| !says_older());
        zero_ns.map_or_else(Meter::default, |ns| Meter::zero_at(self.clock.utc(ns)))
    }

    /// From the start of `last` to that of the next scrape.
    pub fn pause_after(&self, last: &Scrape) -> Duration {
        // At a fixed period, gauges would be read at the same point of a batcher's cycle each time.
        let jitter = (RandomState::new().hash_one(0) % 1000) as f64 / 1000.0;
        let usual = self.interval.mul_f64(1.0 - 0.2 * jitter);
        let (Err(miss), Some(since_ns)) = (&last.outcome, self.failing_since_ns) else {
            return usual;
        };
        let failed = Duration::from_nanos(clock::now_ns() - since_ns);
        let is_searching = self.target.pod.as_ref().is_some_and(|pod| pod.shares_address)
            && last.listener.is_none();
        usual.max(if !self.is_recognized && !miss.is_passing() {
            failed.min(LONGEST_TENTATIVE_PAUSE)
        } else if miss.reason == TOO_LARGE {
            failed.min(LONGEST_PAUSE)
        } else if is_searching {
            (failed / 20).min(LONGEST_PAUSE)
        } else if miss.is_refusal() {
            // A refusal costs next to nothing, and bothers nobody.
            Duration::ZERO
        } else {
            (failed.saturating_sub(PATIENCE) / 20).min(LONGEST_PAUSE)
        })
    }
}

async fn search(
    address: Option<SocketAddr>,
    find: fn(SocketAddr) -> Option<Listener>,
) -> Option<Listener> {
    let address = address?;
    spawn_blocking(move || find(address)).await.ok()?
}

fn measure(meter: &mut Meter, page: &str, at: Timestamp) -> Result<Reading, Miss> {
    let read = catch_unwind(AssertUnwindSafe(|| meter.read(page, at)));
    read.unwrap_or_else(|_| Err("an unreadable page".into())).map_err(|why| Miss::useless(&why))
}
