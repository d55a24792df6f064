//! GPU evidence, from NVML in a process of its own: a driver can hang or crash whoever calls it.
//!
//! That process is `worker` with `library`, `sampler`, `device`, `utilization`, `raw`, `mig`, `gpm`
//! and `xids`. The rest runs in the agent, and never calls the driver.

mod card;
mod check;
mod child;
pub mod dcgm;
mod device;
mod gpm;
mod health;
mod keeper;
mod library;
mod messages;
mod mig;
mod overview;
mod polls;
mod raw;
mod sampler;
mod series;
mod utilization;
mod worker;
mod xids;

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::{Event, Gpu, MigSlice};

use self::card::Card;
pub use self::check::check;
use self::dcgm::Exporter;
use self::health::{Health, RELEASED};
use self::keeper::{Heard, Keeper};
use self::messages::Message;
pub use self::overview::{GpuFigures, GpuOverview, NvmlState};
use self::polls::Polls;
pub use self::worker::serve_nvml;
use crate::census::Census;
use crate::flush::Flush;
use crate::{Warn, clock};

/// A slower NVML joins in later: the ring remembers what it missed.
const START_PATIENCE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub struct GpuSource {
    keeper: Keeper,
    /// Whether it tries for ever.
    keeps: bool,
    is_released: bool,
    warn: Warn,
    since_ns: u64,
    health: Health,
    cards: BTreeMap<String, Card>,
    polls: Polls,
    exporter: Option<Exporter>,
    discarded: u64,
    /// Time, kind, card and detail.
    events: Vec<(u64, &'static str, Option<String>, String)>,
}

impl GpuSource {
    /// For one command: it gives up on a driver that does not start, or keeps crashing.
    pub fn start(command: Command, warn: Warn) -> Result<Self> {
        let mut source = Self::new(command, warn, false);
        match source.keeper.next() {
            Some(Heard::CannotStart(why)) => bail!(why),
            _ => Ok(source),
        }
    }

    /// For the daemon: it waits for a missing or broken driver for ever.
    pub fn keep(command: Command, warn: Warn) -> Self {
        let mut source = Self::new(command, warn, true);
        source.receive();
        source
    }

    /// Has a dcgm-exporter stand in where NVML has no utilization, if the settings name one.
    pub fn with_dcgm(self, settings: dcgm::Settings) -> Self {
        Self { exporter: Exporter::start(settings), ..self }
    }

    fn new(command: Command, warn: Warn, keeps: bool) -> Self {
        Self {
            keeper: Keeper::new(command),
            keeps,
            is_released: false,
            warn,
            since_ns: clock::now_ns(),
            health: Health::default(),
            cards: BTreeMap::new(),
            polls: Polls::default(),
            exporter: None,
            discarded: 0,
            events: Vec::new(),
        }
    }

    /// Fails if NVML is known to be unusable, unless the source waits for it for ever.
    pub fn await_devices(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        while !self.health.is_listed && self.health.outage.is_none() && Instant::now() < deadline {
            match self.keeper.next() {
                Some(Heard::Message(Message::Failed(why))) if !self.keeps => bail!(why),
                Some(Heard::KeepsCrashing) if !self.keeps && self.cards.is_empty() => {
                    bail!("NVML crashed as it started; check that `nvidia-smi` works")
                }
                Some(heard) => self.hear(heard),
                None => thread::sleep(LOOK_EVERY),
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.cards.len()
    }

    /// Every card that is known, with the MIG slices that it has now. The rows have no times.
    pub fn devices(&self) -> Vec<(Gpu, Vec<MigSlice>)> {
        self.cards.values().map(|card| (card.gpu.clone(), card.carved())).collect()
    }

    pub fn receive(&mut self) {
        while let Some(heard) = self.keeper.next() {
            self.hear(heard);
        }
        self.examine();
        self.exporter.iter_mut().for_each(Exporter::poll);
        self.settle(false);
    }

    fn settle(&mut self, is_last: bool) {
        self.cards.values_mut().for_each(|card| card.settle(self.exporter.as_mut(), is_last));
        let news = self.exporter.as_mut().map(|exporter| std::mem::take(&mut exporter.news));
        for problem in news.unwrap_or_default() {
            (self.warn)(&problem);
            self.note("dcgm_problem", None, problem);
        }
    }

    /// Call it before the new holders are used, with a census only if that has every exit so far.
    pub fn drop_reused_pids(&mut self, census: Option<&Census>) {
        self.polls.drop_reused(census);
    }

    /// The pids that ran kernels, according to the new polls.
    pub fn new_workers(&self) -> impl Iterator<Item = i32> {
        let uses = self.polls.new.iter().flat_map(|poll| &poll.uses);
        uses.filter(|used| used.reading.busy_percent > 0).map(|used| used.pid)
    }

    /// The pids that `identify_holders` is about to look up.
    pub fn new_holders(&self) -> impl Iterator<Item = i32> {
        self.polls.new.iter().flat_map(polls::pids)
    }

    /// The same by card, with the MIG slice that each holds.
    pub fn new_holdings(&self) -> impl Iterator<Item = (String, Vec<(i32, Option<String>)>)> {
        self.polls.new.iter().map(|poll| {
            let holders = poll.holders.iter().map(|holder| (holder.pid, holder.mig_uuid.clone()));
            (poll.state.gpu_uuid.clone(), holders.collect())
        })
    }

    /// Looks up the processes in new polls while they still exist, and returns their pids.
    pub fn identify_holders(&mut self, census: &mut Census) -> Vec<i32> {
        self.polls.identify(census)
    }

    /// Takes on GPUs that an earlier agent knew. One that cannot even give its UUID still costs money.
    pub fn recall(&mut self, gpus: Vec<Gpu>) {
        let gap = self.health.last_outage.map(String::from);
        for gpu in gpus {
            let card = self.cards.entry(gpu.gpu_uuid.clone());
            card.or_insert_with(|| Card::new(gpu, self.since_ns, gap.clone()));
        }
    }

    /// Begins to let go of NVML, so that a reset, a MIG change or a driver upgrade can go through.
    pub fn release(&mut self) {
        if !std::mem::replace(&mut self.is_released, true) {
            self.keeper.is_wanted = false;
            self.keeper.close();
            self.note("nvml_released", None, RELEASED.into());
        }
    }

    pub fn resume(&mut self) {
        if self.is_released {
            self.give_up_absent(clock::now_ns());
            self.is_released = false;
            self.health.resume();
            self.cards.values_mut().for_each(|card| card.silence = Duration::ZERO);
            self.keeper.resume();
            self.note("nvml_resumed", None, "NVML was taken up again".into());
        }
    }

    /// Collects the samples up to now, and ends the NVML process. It takes under four seconds.
    pub fn finish(&mut self) {
        let was_running = self.keeper.is_running();
        self.keeper.is_wanted = false;
        self.keeper.close();
        while self.keeper.is_running() {
            match self.keeper.next() {
                Some(heard) => self.hear(heard),
                None => thread::sleep(LOOK_EVERY),
            }
        }
        self.examine_last(was_running);
        self.exporter.iter_mut().for_each(Exporter::finish);
        self.settle(true);
    }

    fn hear(&mut self, heard: Heard) {
        match heard {
            Heard::Started => {
                self.health.begin();
                self.cards.values_mut().for_each(|card| card.is_sampled = false);
            }
            Heard::Message(message) => self.accept(message),
            Heard::CannotStart(why) => self.fail("NVML did not start", why),
            Heard::KeepsCrashing => {
                self.keeper.is_wanted &= self.keeps;
                let when = if self.keeps { "for now" } else { "from here on" };
                let problem = format!("NVML keeps crashing, so GPU time is unobserved {when}");
                self.fail("NVML keeps crashing", problem);
            }
        }
    }

    fn accept(&mut self, message: Message) {
        match message {
            Message::Failed(why) => {
                self.keeper.is_wanted &= self.keeps || !self.cards.is_empty();
                self.fail("NVML did not start", why);
            }
            Message::Opened(_) => {}
            Message::Found(gpu) => self.find(gpu),
            Message::Described(gpu) => {
                if let Some(card) = self.cards.get_mut(&gpu.gpu_uuid) {
                    // A card that is failing still has the name by which it is priced.
                    let gpu_model = gpu.gpu_model.clone().or(card.gpu.gpu_model.take());
                    (card.gpu, card.is_unwritten) = (Gpu { gpu_model, ..gpu }, true);
                }
            }
            Message::Unreadable { index, why } => _ = self.health.unreadable.insert(index, why),
            Message::Listed => self.health.list(),
            Message::Changed => self.keeper.close(),
            Message::Poll(mut poll) => {
                if let Some(card) = self.cards.get_mut(&poll.state.gpu_uuid) {
                    // It may have been slow to describe itself.
                    card.gpu.gpu_index.and_then(|index| self.health.unreadable.remove(&index));
                    card.silence = Duration::ZERO;
                    card.add_poll(&mut poll);
                }
                self.discarded += poll.discarded;
                self.polls.new.push(*poll);
            }
            Message::Utilization { gpu_uuid, intervals } => {
                if let Some(card) = self.cards.get_mut(&gpu_uuid) {
                    card.add_samples(intervals);
                }
            }
            Message::Xid(xid) => {
                if let Some(card) = self.cards.get_mut(&xid.gpu_uuid)
                    && card.add_xid(&xid)
                {
                    (self.warn)(&format!("{} reported Xid {}", card.name(), xid.xid));
                }
            }
            Message::Finished(gpu_uuid) => {
                if let Some(card) = self.cards.get_mut(&gpu_uuid) {
                    card.is_sampled = false;
                }
            }
        }
    }

    fn find(&mut self, gpu: Gpu) {
        let was_unreadable = gpu.gpu_index.and_then(|index| self.health.unreadable.remove(&index));
        let gap = was_unreadable.or(self.health.last_outage.map(String::from));
        let card = self.cards.entry(gpu.gpu_uuid.clone());
        let card = card.or_insert_with(|| Card::new(gpu.clone(), self.since_ns, gap));
        (card.is_sampled, card.gpu.gpu_index) = (true, gpu.gpu_index);
    }

    fn note(&mut self, kind: &'static str, gpu_uuid: Option<String>, detail: String) {
        self.events.push((clock::now_ns(), kind, gpu_uuid, detail));
    }

    pub fn flush(&mut self, flush: &Flush, evidence: &mut Evidence) {
        self.give_up_absent(flush.to_ns);
        self.settle(false);
        let mut samples = Vec::new();
        self.cards.values_mut().for_each(|card| card.flush(flush, &mut samples, evidence));
        evidence.add(samples);
        self.polls.flush(flush, evidence);
        evidence.add(self.events.drain(..).map(|(at_ns, kind, gpu_uuid, detail)| {
            let ts = flush.clock.utc(at_ns.max(flush.start_ns).min(flush.now_ns));
            Event { ts, gpu_uuid, ..flush.event(kind, detail, 1) }
        }));
    }
}
