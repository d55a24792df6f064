//! One recording, of a command or of a host: gathers every source's rows into each flush's evidence.

use std::time::{Duration, Instant};

use whyidle_pipeline::tables::{self, Event, Gap, Label, Run};
use whyidle_pipeline::{Evidence, Origin, Timestamp};

use crate::Warn;
use crate::census::Census;
use crate::clock::{self, Clock, MILLISECOND_NS};
use crate::flush::Flush;
use crate::gpu::{GpuSource, NvmlState};
use crate::kernel::{self, KernelSource};
use crate::loading::ReadSource;
use crate::marks::MarkSource;
use crate::owners::inventory::Inventory;
use crate::owners::kubernetes::Node;
use crate::owners::{Labels, SourceHealth};
use crate::pace::{self, Pace};
use crate::scope::Scope;
use crate::servers::ServerSource;
use crate::sink::Sink;
use crate::tracers::Tracers;

const FLUSH_EVERY: Duration = Duration::from_secs(2);
/// A window is closed once no CPU can still be adding to it.
const CLOSING_DELAY_NS: u64 = 50 * MILLISECOND_NS;

/// The rows that describe a recording, without their times.
pub struct Description {
    pub id: String,
    pub origin: Origin,
    pub recording: tables::Recording,
    /// Of the command's run, or of the host.
    pub labels: Vec<(String, String)>,
}

pub enum Subject {
    Command { run: Run, pid: i32 },
    Host(Box<Scope>),
}

pub struct Recording {
    pub census: Census,
    pub tracers: Tracers,
    pub gpus: GpuSource,
    pub servers: ServerSource,
    pub marks: MarkSource,
    reads: ReadSource,
    description: Description,
    subject: Subject,
    clock: Clock,
    run_start_ns: u64,
    start_ns: u64,
    flushed_ns: u64,
    last_flush: Instant,
    pace: Pace,
    repeat: bool,
    events: Vec<Event>,
    /// As last written.
    node_labels: Labels,
    warn: Warn,
}

impl Recording {
    pub fn new(
        mut description: Description,
        subject: Subject,
        (clock, start_ns): (Clock, u64),
        (tracers, gpus, servers, marks): (Tracers, GpuSource, ServerSource, MarkSource),
        warn: Warn,
    ) -> Self {
        let row = &mut description.recording;
        (row.source, row.degraded) = (tracers.source().into(), tracers.degraded.clone());
        row.cpu_sample_hz = tracers.kernel.as_ref().map(|_| kernel::SAMPLE_HZ as i32);
        let census = match &subject {
            Subject::Command { run, pid } => Census::of_command(&run.run, *pid),
            Subject::Host(_) => Census::default(),
        };
        Self {
            census,
            tracers,
            gpus,
            servers,
            marks,
            reads: ReadSource::new(start_ns),
            description,
            subject,
            clock,
            run_start_ns: start_ns,
            start_ns,
            flushed_ns: start_ns,
            last_flush: Instant::now(),
            pace: Pace::new(start_ns),
            repeat: true,
            events: Vec::new(),
            node_labels: Labels::new(),
            warn,
        }
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn scope(&mut self) -> Option<&mut Scope> {
        if let Subject::Host(scope) = &mut self.subject { Some(scope) } else { None }
    }

    pub fn runs(&self) -> usize {
        if let Subject::Host(scope) = &self.subject { scope.runs() } else { 1 }
    }

    pub fn source_health(&self) -> SourceHealth {
        let Subject::Host(scope) = &self.subject else { return SourceHealth::default() };
        SourceHealth { targets: self.servers.health(), ..scope.owners.health() }
    }

    /// Dates an event, and keeps it for the next flush.
    pub fn note(&mut self, event: Event) {
        self.events.push(Event { ts: self.clock.utc(clock::now_ns()), ..event });
    }

    /// Its own row as of its start, and evidence for what came before that.
    pub fn preface(&self) -> (tables::Recording, Evidence) {
        let start = self.clock.utc(self.start_ns);
        (self.row(start, start), Evidence::new(&self.description.id, &self.description.origin))
    }

    /// How soon to take the next [`step`](Self::step).
    pub fn pause(&self) -> Duration {
        match &self.tracers.proc {
            Some(proc) => proc.pause().min(pace::QUICK),
            None => self.pace.pause(clock::now_ns()),
        }
    }

    /// Polls the sources. True if it was time to flush them as well.
    pub fn step(&mut self, sink: &Sink) -> bool {
        self.poll();
        // A step that comes a little early must not put the flush off by a whole pause.
        if self.last_flush.elapsed() < FLUSH_EVERY - pace::QUICK / 2 {
            return false;
        }
        self.last_flush = Instant::now();
        let window = self.clock.window_of(clock::now_ns() - CLOSING_DELAY_NS);
        let to_ns = self.clock.window_start_ns(window).max(self.flushed_ns);
        self.store(to_ns, None, sink);
        if let Some(clock) = self.clock.stepped_to(Clock::read()) {
            let seconds = (clock.utc(0).0 - self.clock.utc(0).0) / 1_000_000;
            (self.description.id, self.clock) = (new_id(), clock);
            (self.start_ns, self.repeat) = (self.flushed_ns, true);
            let detail = format!("the system clock stepped by {seconds:+} s");
            (self.warn)(&format!("{detail}, so a new recording begins"));
            self.note(event("clock_stepped", &detail));
        }
        true
    }

    /// Sends the rest of the evidence, and returns the number of GPUs that were seen.
    pub fn finish(mut self, end_ns: u64, exit_code: Option<i32>, sink: &Sink) -> usize {
        let end_ns = end_ns.max(self.flushed_ns);
        if let Some(proc) = &mut self.tracers.proc {
            proc.stop(end_ns);
        }
        self.servers.finish();
        self.gpus.finish();
        self.marks.finish();
        self.repeat = true;
        self.poll();
        self.store(end_ns, Some(exit_code), sink);
        self.gpus.count()
    }

    fn poll(&mut self) {
        // Receive first: every holder in these messages was born before the kernel is drained.
        self.gpus.receive();
        if let Some(kernel) = &mut self.tracers.kernel {
            kernel.poll(&mut self.census);
            self.gpus.drop_reused_pids(Some(&self.census));
        } else {
            self.gpus.drop_reused_pids(None);
            self.tracers.poll(&mut self.census, self.gpus.new_holders());
        }
        self.reads.note_work(self.gpus.new_workers(), &self.census);
        if let Subject::Host(scope) = &mut self.subject {
            if self.gpus.new_holdings().next().is_some() {
                scope.owners.inventory.cards = self.gpus.devices();
                scope.owners.note_holders(self.gpus.new_holdings());
            }
            let changes = scope.admit(self.gpus.new_holders(), clock::now_ns(), &mut self.census);
            self.tracers.apply(changes, &mut self.census);
        }
        let holders = self.gpus.identify_holders(&mut self.census);
        for pid in &holders {
            if let Some(id) = self.census.traced(*pid) {
                self.tracers.note_holder(id);
            }
        }
        let scope = if let Subject::Host(scope) = &self.subject { Some(&**scope) } else { None };
        self.servers.poll(&mut self.census, &holders, scope);
        self.marks.poll(&self.census, scope);
        self.reads.poll(&self.census);
        // Only the kernel tells of every new process, and a command's recording is short.
        let has_news = self.tracers.kernel.as_mut().is_none_or(KernelSource::take_news)
            | self.marks.take_news()
            | scope.is_none_or(Scope::awaits_a_process);
        if has_news || !self.gpus.can_wait() {
            self.pace.quicken(clock::now_ns());
        }
    }

    /// `end` is given with the last flush, and holds a command's exit code.
    fn store(&mut self, to_ns: u64, end: Option<Option<i32>>, sink: &Sink) {
        if let Subject::Host(scope) = &mut self.subject {
            let is_current = self.gpus.overview().state == NvmlState::Sampling;
            scope.owners.inventory = Inventory { cards: self.gpus.devices(), is_current };
            let changes = scope.review(end.map_or(clock::now_ns(), |_| to_ns), &mut self.census);
            if end.is_none() {
                self.tracers.apply(changes, &mut self.census);
            }
        }
        let mut flush = Flush {
            clock: self.clock,
            now_ns: if end.is_some() { to_ns } else { clock::now_ns() },
            start_ns: self.start_ns,
            from_ns: std::mem::replace(&mut self.flushed_ns, to_ns),
            to_ns,
            repeat: std::mem::take(&mut self.repeat),
        };
        flush.repeat |= flush.crosses_midnight();
        let mut evidence = Evidence::new(&self.description.id, &self.description.origin);
        evidence.covers(self.clock.utc(flush.from_ns), self.clock.utc(to_ns));
        self.tracers.flush(&flush, &mut self.census, &mut evidence);
        self.gpus.flush(&flush, &mut evidence);
        self.servers.flush(&flush, self.tracers.take_peers(), &mut self.census, &mut evidence);
        self.marks.flush(&flush, &self.census, &mut evidence);
        self.reads.flush(&flush, &self.census, &self.tracers, &mut evidence);
        self.census.flush(&flush, &mut evidence);
        let gaps =
            sink.take_drops().into_iter().map(|(ts, end_ts, reason)| Gap { ts, end_ts, reason });
        self.describe(&flush, gaps.collect(), end.flatten(), &mut evidence);
        self.repeat = !sink.send(evidence);
    }

    fn row(&self, ts: Timestamp, end_ts: Timestamp) -> tables::Recording {
        let booted_at = Some(self.clock.utc(0));
        tables::Recording { ts, end_ts, booted_at, ..self.description.recording.clone() }
    }

    /// What the host and the settings say comes first. True if the node's labels have changed.
    fn learn_of_node(&mut self) -> bool {
        let Subject::Host(scope) = &self.subject else { return false };
        let Node { labels, instance_type, instance_id, capacity_type, region } =
            scope.owners.node();
        let row = &mut self.description.recording;
        for (own, nodes) in [
            (&mut row.instance_type, instance_type),
            (&mut row.instance_id, instance_id),
            (&mut row.capacity_type, capacity_type),
            (&mut row.region, region),
        ] {
            *own = own.take().or_else(|| nodes.clone());
        }
        std::mem::replace(&mut self.node_labels, labels.clone()) != *labels
    }

    fn describe(
        &mut self,
        flush: &Flush,
        gaps: Vec<Gap>,
        exit_code: Option<i32>,
        evidence: &mut Evidence,
    ) {
        let now = self.clock.utc(flush.to_ns);
        // The flushes that would have completed earlier days may be in a gap.
        let lost = gaps.iter().map(|gap| gap.ts.max(self.clock.utc(self.start_ns)));
        let ts = lost.fold(flush.growing_since(self.start_ns), Timestamp::min);
        let has_new_labels = self.learn_of_node();
        evidence.add([self.row(ts, now)]).add(self.events.drain(..)).add(gaps);
        let run = match &mut self.subject {
            Subject::Command { run, .. } => Some(&*run),
            Subject::Host(scope) => {
                scope.flush(flush, evidence);
                None
            }
        };
        if !flush.repeat && !has_new_labels {
            return;
        }
        let own = &self.description.labels;
        let nodes =
            self.node_labels.iter().filter(|(key, _)| own.iter().all(|(own, _)| own != key));
        let labels = own.iter().chain(nodes).map(|(key, value)| Label {
            run: run.map(|run| run.run.clone()),
            key: key.clone(),
            value: value.clone(),
            ..Label::default()
        });
        evidence.add(flush.stamp(labels, |row| &mut row.ts));
        let (started_at, ended_at) = (self.clock.utc(self.run_start_ns), exit_code.map(|_| now));
        let run = run.map(|run| Run { started_at, ended_at, exit_code, ..run.clone() });
        evidence.add(flush.stamp(run, |row| &mut row.ts));
    }
}

/// One occurrence, for [`Recording::note`] to date.
pub fn event(kind: &str, detail: &str) -> Event {
    Event { kind: kind.into(), detail: detail.into(), count: 1, ..Event::default() }
}

/// An id for a recording or run: its start, so that ids sort by time, and 48 random bits.
pub fn new_id() -> String {
    let random = uuid::Uuid::new_v4().simple().to_string();
    format!("{}-{}", Timestamp::now().to_jiff().strftime("%Y%m%dT%H%M%S"), &random[..12])
}
