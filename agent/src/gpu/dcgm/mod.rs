//! Utilization from a dcgm-exporter, for the time in which NVML says that it has none.
//!
//! Such time waits in its series until the exporter has measured it. A thread of its own scrapes,
//! and only while some time waits.

mod client;
mod history;
mod page;
mod settings;

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Url;

use self::client::Client;
use self::history::{History, NO_READING};
pub use self::page::Device;
use self::page::Page;
pub use self::settings::{Settings, parse_url};
use super::messages::{Interval, Method, Reading};
use crate::clock;

/// A collection is dated to within one scrape.
const SCRAPES_PER_INTERVAL: u32 = 10;
const LAST_SCRAPE_PATIENCE: Duration = Duration::from_millis(500);
/// A problem that comes back sooner is not reported again.
const FORGET_AFTER: Duration = Duration::from_secs(600);
const NO_READING_FIX: &str = "have it export DCGM_FI_PROF_GR_ENGINE_ACTIVE, which takes \
    CAP_SYS_ADMIN, and check that it is this host's exporter";

#[derive(Clone, Debug)]
pub struct Problem {
    /// For the ledger.
    reason: &'static str,
    detail: String,
    fix: &'static str,
}

impl Problem {
    fn new(reason: &'static str, detail: impl Into<String>, fix: &'static str) -> Self {
        Self { reason, detail: detail.into(), fix }
    }

    fn explain(&self, url: &Url) -> String {
        let Self { reason, detail, fix } = self;
        format!("{reason} ({url}: {detail}), so time that NVML cannot measure is unobserved; {fix}")
    }
}

pub struct Exporter {
    url: Url,
    scrape_every: Duration,
    requests: Sender<()>,
    /// Each with the time at which it began.
    scrapes: Receiver<(u64, Result<Page, Problem>)>,
    asked: Option<Instant>,
    is_scraping: bool,
    is_wanted: bool,
    history: History,
    /// When each reason was last met.
    reported: HashMap<&'static str, Instant>,
    /// New problems, for the log and the events.
    pub news: Vec<String>,
}

impl Exporter {
    /// `None` if there is no address.
    pub fn start(settings: Settings) -> Option<Self> {
        let url = settings.url?;
        let ((requests, asked), (answers, scrapes)) = (mpsc::channel(), mpsc::channel());
        let address = url.clone();
        let serve = move || {
            let client = Client::new(&address);
            let scrape = || client.as_ref().map_err(Problem::clone)?.scrape();
            asked.iter().try_for_each(|()| answers.send((clock::now_ns(), scrape())).ok())
        };
        let started = thread::Builder::new().name("whyidle-dcgm".into()).spawn(serve);
        Some(Self {
            news: Vec::from_iter(started.err().map(|it| client::no_answer(it).explain(&url))),
            url,
            scrape_every: settings.interval / SCRAPES_PER_INTERVAL,
            requests,
            scrapes,
            asked: None,
            is_scraping: false,
            is_wanted: false,
            history: History::new(settings.interval.as_nanos() as u64),
            reported: HashMap::new(),
        })
    }

    /// Never waits.
    pub fn poll(&mut self) {
        self.receive(Duration::ZERO);
        if self.asked.is_none_or(|at| at.elapsed() >= self.scrape_every) {
            self.ask();
        }
    }

    /// Looks once more, for a collection since the last scrape.
    pub fn finish(&mut self) {
        self.receive(Duration::ZERO);
        self.ask();
        self.receive(LAST_SCRAPE_PATIENCE);
    }

    fn ask(&mut self) {
        if !self.is_scraping && std::mem::take(&mut self.is_wanted) {
            (self.is_scraping, self.asked) = (self.requests.send(()).is_ok(), Some(Instant::now()));
        }
    }

    fn receive(&mut self, patience: Duration) {
        if self.is_scraping
            && let Ok((at_ns, scraped)) = self.scrapes.recv_timeout(patience)
        {
            self.is_scraping = false;
            if let Err(problem) = self.history.add(at_ns, scraped) {
                self.report(problem);
            }
        }
    }

    fn report(&mut self, problem: Problem) {
        let last = self.reported.insert(problem.reason, Instant::now());
        if last.is_none_or(|at| at.elapsed() > FORGET_AFTER) {
            self.news.push(problem.explain(&self.url));
        }
    }

    /// What is known of the first part of `waiting`. With `is_last`, there is always an answer.
    pub fn fill(&mut self, device: &Device, waiting: &Interval, is_last: bool) -> Option<Interval> {
        self.is_wanted = true;
        let given_up = || is_last.then(|| (waiting.end_ns, Err(self.history.excuse())));
        let (end_ns, figure) = self.history.at(device, waiting.start_ns).or_else(given_up)?;
        if figure == Err(NO_READING) {
            let instance = device.1.map(|id| format!(", GPU instance {id}")).unwrap_or_default();
            self.report(Problem::new(NO_READING, device.0.clone() + &instance, NO_READING_FIX));
        }
        let reading =
            figure.map(|busy_percent| Reading { busy_percent, memory_busy_percent: None });
        Some(Interval {
            start_ns: waiting.start_ns,
            end_ns: end_ns.min(waiting.end_ns),
            reading: reading.map_err(String::from),
            method: Method::Dcgm,
        })
    }
}

/// For `doctor`: what the exporter gives, or what is wrong and how to fix it.
pub fn check(url: &Url) -> Result<String, String> {
    let page = Client::new(url).and_then(|client| client.scrape());
    let devices = page.map_err(|problem| problem.explain(url))?.busy_percent;
    if devices.is_empty() {
        let problem =
            Problem::new("dcgm-exporter has no utilization", "no usable series", NO_READING_FIX);
        return Err(problem.explain(url));
    }
    let instances = devices.keys().filter(|(_, instance)| instance.is_some()).count();
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (cards, instances) =
        (count(devices.len() - instances, "GPU"), count(instances, "MIG instance"));
    Ok(format!("utilization of {cards} and {instances}, from {url}"))
}
