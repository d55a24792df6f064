//! Kernel evidence: what each traced thread did, and who woke it.

mod adoption;
mod batch;
mod btf;
mod callers;
mod calls;
mod exchanges;
mod found;
pub(crate) mod landmarks;
mod mounts;
mod probes;
mod roll;
mod rows;
mod self_check;
mod sum_columns;
mod sums;
mod tailor;
mod tracer;

use std::collections::HashSet;
use std::net::SocketAddr;

use whyidle_agent_ebpf::{Life, ONE_INTERVAL, Span, Sum, SumKey, Thread};
use whyidle_pipeline::Evidence;
use whyidle_pipeline::tables::Event;

use self::exchanges::Exchanges;
use self::found::Found;
use self::landmarks::Surveyor;
use self::mounts::Mounts;
use self::probes::Probes;
use self::roll::Roll;
use self::rows::Rows;
pub use self::rows::local_port;
use self::tracer::{Message, Tracer};
pub use self::tracer::{ProbeCost, SAMPLE_HZ};
use crate::census::Census;
use crate::clock::{self, Clock};
use crate::flush::Flush;
use crate::memory::{self, QuickMap};

/// A thread is searched for signs of CUDA at every flush up to this age, and then this often.
const YOUNG_NS: u64 = 30 * clock::SECOND_NS;

/// With so many in one poll, the ring must be read often.
const MANY_MESSAGES: usize = 2000;

/// Why the kernel cannot be traced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "tracing the kernel needs root (or CAP_BPF and CAP_PERFMON); run it with sudo (a command that it records still runs as you)"
    )]
    NoPrivilege,
    #[error(
        "the kernel refuses BPF even with privilege; in a container, allow the bpf and perf_event_open calls"
    )]
    Refused,
    #[error(
        "this kernel keeps perf_event_open from CAP_PERFMON, as Debian's does by default; set the sysctl kernel.perf_event_paranoid=2, or add CAP_SYS_ADMIN"
    )]
    Paranoid,
    #[error("this kernel cannot be traced ({0}); it takes Linux 5.15 or later, built with BTF")]
    Unsupported(String),
    #[error("the kernel rejected the BPF programs ({0}); please report this with its version")]
    Rejected(String),
    #[error(
        "tracing gave a wrong answer for {0} in its self-check; please report this with your kernel's version"
    )]
    SelfCheck(&'static str),
}

/// Whether this process can trace this kernel.
pub fn check() -> Result<(), Error> {
    KernelSource::start(Clock::read()).map(drop)
}

pub struct KernelSource {
    /// Those that the last flush named.
    pub peers: HashSet<SocketAddr>,
    tracer: Tracer,
    surveyor: Surveyor,
    mounts: Mounts,
    exchanges: Exchanges,
    probes: Option<Probes>,
    clock: Clock,
    /// Windows before this moment have been written.
    flushed_ns: u64,
    /// What spans and the unseated sums add to the seats'.
    sums: QuickMap<SumKey, u64>,
    spans: Vec<Span>,
    roll: Roll,
    /// A process has begun, or the ring is busy.
    has_news: bool,
    reported_losses: [u64; 2],
    found: Found,
    /// When to make good the births and exits that were lost, if any were.
    repair_ns: Option<u64>,
    repaired_ns: u64,
    oom_kills: Vec<Event>,
    /// Of the maps of threads, sums and landmarks.
    map_entries: Option<[usize; 3]>,
}

impl KernelSource {
    pub fn start(clock: Clock) -> Result<Self, Error> {
        let mut tracer = Tracer::load(clock.phase_ns())?;
        self_check::run(&mut tracer)?;
        Ok(Self {
            peers: HashSet::new(),
            tracer,
            surveyor: Surveyor::default(),
            mounts: Mounts::default(),
            exchanges: Exchanges::default(),
            probes: None,
            clock,
            flushed_ns: 0,
            sums: QuickMap::default(),
            spans: Vec::new(),
            roll: Roll::default(),
            has_news: false,
            reported_losses: [0; 2],
            found: Found::default(),
            repair_ns: None,
            repaired_ns: 0,
            oom_kills: Vec::new(),
            map_entries: None,
        })
    }

    /// From now on, times the synchronize and allocation calls of every process that loads `libcuda`.
    pub fn probe_cuda(&mut self, warn: crate::Warn) -> anyhow::Result<()> {
        self.probes = Some(Probes::load(&mut self.tracer.programs, warn)?);
        Ok(())
    }

    /// Traces whatever `spawn` starts from this thread, and all its descendants.
    pub fn tracing_children<T>(&mut self, spawn: impl FnOnce() -> T) -> T {
        self.tracer.tracing_children(spawn)
    }

    /// Threads not traced and events lost, since the start.
    pub fn losses(&self) -> [u64; 2] {
        self.reported_losses
    }

    /// As of the last flush; threads and landmarks as of the last walk.
    pub fn map_entries(&self) -> Vec<(&'static str, usize)> {
        ["threads", "sums", "landmarks"]
            .into_iter()
            .zip(self.map_entries.into_iter().flatten())
            .collect()
    }

    pub fn probe_costs(&self) -> Vec<ProbeCost> {
        self.tracer.probe_costs()
    }

    pub fn named_mounts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.mounts.named()
    }

    pub fn note_holder(&mut self, process: u64) {
        self.surveyor.note_holder(process);
    }

    /// Whether anything since the last call is a reason to poll again soon.
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn poll(&mut self, census: &mut Census) {
        let mut messages = self.tracer.take_messages();
        self.has_news |= messages.len() > MANY_MESSAGES;
        let found = adoption::take_found(&mut messages, census);
        found.iter().for_each(|life| self.observe(life, census));
        for message in messages {
            match message {
                Message::Life(life) => self.observe(&life, census),
                Message::Traffic(step) => self.exchanges.observe(&step),
                Message::Span(span) => self.accept(span),
            }
        }
        for found in self.surveyor.survey(clock::now_ns()) {
            self.tracer.set_landmarks(found.process, found.landmarks);
            if let Some(probes) = &mut self.probes {
                probes.attach(&mut self.tracer.programs, &found);
            }
        }
        self.found.seed(&found, |process| self.tracer.landmarks(process));
    }

    fn observe(&mut self, life: &Life, census: &mut Census) {
        if life.change == Life::OUT_OF_MEMORY {
            return self.oom_kills.extend(census.oom_kill(life));
        }
        census.observe(life);
        self.roll.doubt();
        if life.thread == life.process || life.change == Life::EXECUTED {
            self.has_news = true;
            self.surveyor.observe(life);
            self.probes.iter_mut().for_each(|probes| probes.observe(life));
        }
    }

    fn accept(&mut self, span: Span) {
        self.roll.stir(span.thread);
        if span.start_ns < self.flushed_ns {
            return self.spans.push(span);
        }
        // Most spans are short intervals that happened to cross a second: sums are smaller.
        for (key, amount) in slices(&span, self.clock) {
            *self.sums.entry(key).or_default() += amount;
        }
    }

    pub fn flush(&mut self, flush: &Flush, census: &mut Census, evidence: &mut Evidence) {
        if self.repair_ns.is_some_and(|due_ns| due_ns <= flush.now_ns) {
            self.repair(census);
        }
        // Only the last flush ends inside a window.
        let last_window = self.clock.window_of(flush.to_ns - 1);
        let mut sum_count = 0;
        for Sum { key, amount } in self.tracer.sums.take_unseated(last_window) {
            *self.sums.entry(key).or_default() += amount;
            sum_count += 1;
        }
        let mut rows = Rows::new(flush, census, &self.found, &mut self.mounts);
        let mut add = |key: SumKey, amount| {
            rows.add_sum(&key, amount);
            self.roll.stir(key.thread);
        };
        for Sum { key, amount } in self.tracer.sums.take_seated(last_window) {
            add(key, amount + self.sums.remove(&key).unwrap_or(0));
            sum_count += 1;
        }
        self.sums
            .extract_if(|key, _| key.window <= last_window)
            .for_each(|(key, amount)| add(key, amount));
        for span in std::mem::take(&mut self.spans) {
            rows.add_closed(&span);
        }
        let (mut thread_count, mut processes, mut to_search) = (0, QuickMap::default(), Vec::new());
        // A thread that cannot be found by its id is left to a walk.
        let asked: Option<Vec<_>> = (self.roll.take(flush))
            .and_then(|ids| ids.into_iter().map(|id| self.tracer.thread(id)).collect());
        let walk = asked.is_none().then(|| self.tracer.threads());
        let is_walk = walk.is_some();
        for thread in asked.into_iter().flatten().chain(walk.into_iter().flatten()) {
            thread_count += 1;
            processes.insert(thread.process, ());
            if self.roll.needs_checkpoint(&thread, flush) {
                rows.add_open(&thread);
            }
            to_search.extend(needs_search(&thread, flush).then_some(thread));
        }
        self.peers = rows.write(evidence);
        self.find_cuda_callers(&to_search, census);
        for step in self.found.review(flush.now_ns, census) {
            self.exchanges.observe(&step);
            self.tracer.note_listening(step.port as u16);
        }
        let [threads, sums, landmarks] = self.map_entries.get_or_insert_default();
        *sums = sum_count;
        if is_walk {
            *landmarks = self.tracer.retain_landmarks(|process| processes.contains_key(&process));
            *threads = thread_count;
            self.roll.walked(thread_count);
        }
        let ts = flush.clock.utc(flush.now_ns);
        evidence.add(self.oom_kills.drain(..).map(|event| Event { ts, ..event }));
        evidence.add(self.exchanges.flush(flush, |thread| Some(census.thread(thread)?.0)));
        self.flushed_ns = flush.to_ns;
        memory::shrink(&mut self.sums);

        let failures = self.probes.iter_mut().flat_map(Probes::take_failures);
        evidence.add(failures.map(|detail| flush.event("probes_failed", detail, 1)));

        let kinds = [
            ("threads_untraced", "too many threads: some were not traced"),
            ("kernel_events_lost", "the kernel's buffers overflowed"),
        ];
        let losses = self.tracer.losses().into_iter().zip(&mut self.reported_losses);
        for ((total, reported), (kind, detail)) in losses.zip(kinds) {
            let new = total.saturating_sub(std::mem::replace(reported, total));
            if new > 0 {
                evidence.add([flush.event(kind, detail.into(), new)]);
                self.roll.doubt();
                self.repair_ns = Some(self.repaired_ns + adoption::REPAIR_EVERY_NS);
            }
        }
    }

    /// Looks at the stacks of the holders' threads that have run.
    fn find_cuda_callers(&self, threads: &[Thread], census: &mut Census) {
        for thread in threads {
            if let Some(code) = self.surveyor.holders_cuda(thread.process) {
                census.check_cuda_caller(thread.id, |pid| {
                    callers::has_called(pid, thread.stack_pointer, code)
                });
            }
        }
    }
}

fn needs_search(thread: &Thread, flush: &Flush) -> bool {
    let [before, now] = [flush.from_ns, flush.to_ns].map(|ns| ns.saturating_sub(thread.born_ns));
    let has_run = thread.since_ns >= flush.from_ns || !thread.activity.is_wait();
    has_run && (now < YOUNG_NS || before / YOUNG_NS != now / YOUNG_NS)
}

/// A span as a sum for each window that it touches.
fn slices(span: &Span, clock: Clock) -> impl Iterator<Item = (SumKey, u64)> {
    let last = clock.window_of(span.end_ns);
    (clock.window_of(span.start_ns)..=last).map(move |window| {
        let start_ns = span.start_ns.max(clock.window_start_ns(window));
        let end_ns = span.end_ns.min(clock.window_start_ns(window + 1));
        let count = if window == last { ONE_INTERVAL } else { 0 };
        (SumKey { thread: span.thread, window, activity: span.activity }, count + end_ns - start_ns)
    })
}

#[cfg(test)]
mod tests {
    use whyidle_agent_ebpf::{Activity, State};

    use super::*;

    #[test]
    fn a_span_is_sliced_at_utc_seconds() {
        let activity = Activity::of(State::PIPE);
        let span = Span { thread: 1, start_ns: 5_600_000_000, end_ns: 7_000_000_000, activity };
        let found = slices(&span, Clock::with_offset(250_000_000));
        let found: Vec<_> = found.map(|(key, ns)| (key.window, ns)).collect();
        assert_eq!(found, [(5, 150_000_000), (6, 1_000_000_000), (7, ONE_INTERVAL + 250_000_000)]);
    }
}
