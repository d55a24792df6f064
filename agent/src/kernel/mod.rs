//! Kernel evidence: what each traced thread did, and who woke it.

mod btf;
mod callers;
mod calls;
mod exchanges;
pub(crate) mod landmarks;
mod mounts;
mod probes;
mod rows;
mod self_check;
mod tracer;

use std::collections::HashMap;

use whyidle_agent_ebpf::{Life, ONE_INTERVAL, Span, SumKey, Thread};
use whyidle_pipeline::Evidence;

use self::exchanges::Exchanges;
use self::landmarks::Surveyor;
use self::mounts::Mounts;
use self::probes::Probes;
use self::rows::Rows;
pub use self::rows::local_port;
pub use self::tracer::SAMPLE_HZ;
use self::tracer::{Message, Tracer};
use crate::census::Census;
use crate::clock::{self, Clock};
use crate::recording::Flush;

/// A thread is searched for signs of CUDA at every flush up to this age, and then this often.
const YOUNG_NS: u64 = 30 * clock::SECOND_NS;

/// Why the kernel cannot be traced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "tracing the kernel needs root (or CAP_BPF and CAP_PERFMON); run it with sudo, and the job still runs as you"
    )]
    NoPrivilege,
    #[error(
        "the kernel refuses BPF even with privilege; in a container, allow the bpf and perf_event_open calls"
    )]
    Refused,
    #[error("this kernel cannot be traced ({0}); it takes Linux 5.15 or later, built with BTF")]
    Unsupported(String),
    #[error("the kernel rejected the BPF programs ({0}); please report this with its version")]
    Rejected(String),
    #[error(
        "tracing gave a wrong answer for {0} in its self-check; please report this with your kernel's version"
    )]
    SelfCheck(&'static str),
}

pub struct KernelSource {
    tracer: Tracer,
    surveyor: Surveyor,
    mounts: Mounts,
    exchanges: Exchanges,
    probes: Option<Probes>,
    clock: Clock,
    /// Windows before this moment have been written.
    flushed_ns: u64,
    sums: HashMap<SumKey, u64>,
    spans: Vec<Span>,
    reported_losses: [u64; 2],
}

impl KernelSource {
    pub fn start(clock: Clock) -> Result<Self, Error> {
        let mut tracer = Tracer::load(clock.phase_ns())?;
        self_check::run(&mut tracer)?;
        Ok(Self {
            tracer,
            surveyor: Surveyor::default(),
            mounts: Mounts::default(),
            exchanges: Exchanges::default(),
            probes: None,
            clock,
            flushed_ns: 0,
            sums: HashMap::new(),
            spans: Vec::new(),
            reported_losses: [0; 2],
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

    /// A process that holds a GPU has loaded `libcuda` by now.
    pub fn note_holder(&mut self, process: u64) {
        self.surveyor.note_holder(process);
    }

    pub fn poll(&mut self, census: &mut Census) {
        for message in self.tracer.take_messages() {
            match message {
                Message::Life(life) => {
                    census.observe(&life);
                    if life.thread == life.process || life.change == Life::EXECUTED {
                        self.surveyor.observe(&life);
                        self.probes.iter_mut().for_each(|probes| probes.observe(&life));
                    }
                }
                Message::Traffic(step) => self.exchanges.observe(&step),
                // Most spans are short intervals that happened to cross a second: sums are smaller.
                Message::Span(span) if span.start_ns >= self.flushed_ns => {
                    for (key, amount) in slices(&span, self.clock) {
                        *self.sums.entry(key).or_default() += amount;
                    }
                }
                Message::Span(span) => self.spans.push(span),
            }
        }
        for found in self.surveyor.survey(clock::now_ns()) {
            self.tracer.set_landmarks(found.process, found.landmarks);
            if let Some(probes) = &mut self.probes {
                probes.attach(&mut self.tracer.programs, &found);
            }
        }
    }

    pub fn flush(&mut self, flush: &Flush, census: &mut Census, evidence: &mut Evidence) {
        // Only the last flush ends inside a window.
        let last_window = self.clock.window_of(flush.to_ns - 1);
        for (key, amount) in self.tracer.take_sums(last_window) {
            *self.sums.entry(key).or_default() += amount;
        }
        let mut rows = Rows::new(flush, census, &mut self.mounts);
        for (key, amount) in self.sums.extract_if(|key, _| key.window <= last_window) {
            rows.add_sum(&key, amount);
        }
        for span in self.spans.drain(..) {
            rows.add_closed(&span);
        }
        let threads: Vec<_> = self.tracer.threads().collect();
        for thread in threads.iter().filter(|thread| thread.since_ns < flush.to_ns) {
            rows.add_open(thread);
        }
        rows.write(evidence);
        self.find_cuda_callers(&threads, flush, census);
        evidence.add(self.exchanges.flush(flush, |thread| Some(census.thread(thread)?.0)));
        self.flushed_ns = flush.to_ns;

        let failures = self.probes.iter_mut().flat_map(Probes::take_failures);
        evidence.add(failures.map(|detail| flush.event("probes_failed", detail, 1)));

        let kinds = [
            ("threads_untraced", "too many threads: some were not traced"),
            ("kernel_events_lost", "the kernel's buffers overflowed"),
        ];
        let losses = self.tracer.losses().into_iter().zip(&mut self.reported_losses);
        for ((total, reported), (kind, detail)) in losses.zip(kinds) {
            let new = total.saturating_sub(std::mem::replace(reported, total));
            evidence.add((new > 0).then(|| flush.event(kind, detail.into(), new)));
        }
    }

    /// Looks at the stacks of the holders' threads that have run.
    fn find_cuda_callers(&self, threads: &[Thread], flush: &Flush, census: &mut Census) {
        let is_due = |thread: &&Thread| {
            let [before, now] =
                [flush.from_ns, flush.to_ns].map(|ns| ns.saturating_sub(thread.born_ns));
            let has_run = thread.since_ns >= flush.from_ns || !thread.activity.is_wait();
            has_run && (now < YOUNG_NS || before / YOUNG_NS != now / YOUNG_NS)
        };
        for thread in threads.iter().filter(is_due) {
            if let Some(code) = self.surveyor.holders_cuda(thread.process) {
                census.check_cuda_caller(thread.id, |pid| {
                    callers::has_called(pid, thread.stack_pointer, code)
                });
            }
        }
    }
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
