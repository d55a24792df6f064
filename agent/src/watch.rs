//! Records a whole host for as long as it is told to, finding jobs as they come and go.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use whyidle_pipeline::tables::{self, Event};
use whyidle_pipeline::{Data, Origin, Spooling, Timestamp};

use crate::census::Edition;
use crate::clock::{self, Clock};
use crate::downtime::{Logbook, Trace};
use crate::gpu::{GpuOverview, GpuSource, NvmlState, dcgm};
use crate::kernel::ProbeCost;
use crate::marks::{self, MarkSource};
use crate::owners::{Owners, SourceHealth, docker, kubernetes, slurm};
use crate::proc::{files, parse};
use crate::recording::{Description, Recording, Subject, event, new_id};
use crate::scope::Scope;
use crate::servers::{self, ServerSource};
use crate::sink::{Sink, StorageHealth};
use crate::tracers::{Tracers, Tracing};
use crate::{Warn, host, memory, privilege};

const TRIM_EVERY: Duration = Duration::from_secs(10);
/// With no upload and the same threads, a trim mostly gives back what the next flush needs again.
const STEADY_TRIM_EVERY: Duration = Duration::from_secs(60);

pub struct WatchOptions {
    pub data: Data,
    pub origin: Origin,
    pub spooling: Spooling,
    /// A command that calls [`serve_nvml`](crate::serve_nvml).
    pub nvml_process: Command,
    /// Of the host.
    pub labels: Vec<(String, String)>,
    pub price_per_hour: Option<f64>,
    pub cuda_probes: bool,
    pub tracing: Tracing,
    pub warn: Warn,
}

/// What a recording may ask besides the kernel and NVML.
#[non_exhaustive]
#[derive(Default)]
pub struct Sources {
    pub(crate) dcgm: dcgm::Settings,
    pub(crate) kubernetes: kubernetes::Settings,
    pub(crate) slurm: slurm::Settings,
    pub(crate) docker: docker::Settings,
    pub(crate) servers: servers::Settings,
    pub(crate) marks: marks::Settings,
}

impl Sources {
    /// Those that `record` is asked for.
    pub fn of_command(servers: &servers::Flags, marks: &marks::Flags) -> Self {
        Self { servers: servers.settings(), marks: marks.settings(), ..Self::default() }
    }
}

/// How the recording is doing.
#[derive(Clone, Default)]
pub struct Status {
    /// `ebpf`, `proc` or `nvml`.
    pub source: &'static str,
    /// What makes its evidence poorer than it could be.
    pub degraded: Option<String>,
    pub gpus: GpuOverview,
    pub storage: StorageHealth,
    pub runs: usize,
    pub traced_threads: usize,
    pub untraced_threads: u64,
    pub lost_events: u64,
    pub map_entries: Vec<(&'static str, usize)>,
    pub probe_costs: Vec<ProbeCost>,
}

pub struct Watch {
    recording: Recording,
    sink: Sink,
    degraded: Option<String>,
    logbook: Logbook,
    /// The day, clock and number of GPUs of the last entry in the logbook.
    logged: Option<(Timestamp, Clock, usize)>,
    /// Kept until the GPUs are known.
    earlier: Option<Trace>,
    /// With the edition of the census then, and the number of uploads that had been tried.
    last_trim: Option<(Instant, (Edition, u64))>,
    oom_kills: u64,
}

impl Watch {
    /// Fails only for what waiting cannot mend. A driver or a bucket may come later.
    pub fn start(options: WatchOptions) -> Result<Self> {
        Self::start_with(options, Sources::default())
    }

    pub fn start_with(options: WatchOptions, sources: Sources) -> Result<Self> {
        let WatchOptions { origin, warn, .. } = options;
        let (clock, id) = (Clock::read(), new_id());
        let owners = Owners::start(&sources, &origin.host, warn);
        let gpus = GpuSource::keep(options.nvml_process, warn).with_dcgm(sources.dcgm);
        let tracers = Tracers::start(options.tracing, options.cuda_probes, clock, warn)?;
        let sink = Sink::open(&options.data, &id, &options.spooling, None, warn)?;
        if options.tracing == Tracing::Auto {
            tracers.explain();
        }
        let lacks = (options.tracing != Tracing::Off).then(lacking_capabilities).flatten();
        lacks.iter().for_each(|lacks| warn(lacks));
        let degraded = tracers.degraded.clone().or(lacks.clone());

        let logbook = Logbook::new(&options.spooling.folder_for(&options.data), &origin);
        let row = tables::Recording {
            kind: "agent".into(),
            price_per_hour: options.price_per_hour,
            ..host::describe(&origin)
        };
        let description = Description { id, origin, recording: row, labels: options.labels };
        let start = (clock, clock::now_ns());
        let subject = Subject::Host(Box::new(Scope::new(owners, start, warn)));
        let servers = ServerSource::start(&sources.servers, warn);
        let marks = MarkSource::of_host(&sources.marks, warn);
        let mut recording =
            Recording::new(description, subject, start, (tracers, gpus, servers, marks), warn);
        let earlier = logbook.read();
        let (kind, detail) = match &earlier {
            None => ("agent_started", "the agent started"),
            Some(trace) if trace.has_stopped => ("agent_restarted", "the agent was restarted"),
            Some(_) => {
                ("agent_restarted", "the agent started, and the one before it had not shut down")
            }
        };
        recording.note(event(kind, detail));
        lacks.iter().for_each(|lacks| recording.note(event("degraded", lacks)));
        Ok(Self {
            recording,
            sink,
            degraded,
            logbook,
            logged: None,
            earlier,
            last_trim: None,
            oom_kills: host_oom_kills(),
        })
    }

    /// How long to wait before the next [`step`](Self::step).
    pub fn pause(&self) -> Duration {
        self.recording.pause()
    }

    pub fn step(&mut self) {
        if !self.recording.step(&self.sink) {
            return;
        }
        // An autoscaler may delete the node as soon as its job is done.
        if self.recording.scope().is_some_and(Scope::take_departure) {
            self.sink.upload_soon();
        }
        self.count_oom_kills();
        self.keep_logbook();
        self.trim();
    }

    fn trim(&mut self) {
        let storage = self.sink.health();
        let now = (self.recording.census.edition(), storage.uploads + storage.failed_uploads);
        let pause = |then| if then == now { STEADY_TRIM_EVERY } else { TRIM_EVERY };
        if self.last_trim.is_none_or(|(at, then)| at.elapsed() > pause(then)) {
            // An upload runs megabytes of code that nothing else needs.
            if self.last_trim.is_some_and(|(_, (_, uploads))| uploads != now.1) {
                memory::release_code();
            }
            self.last_trim = Some((Instant::now(), now));
            memory::trim();
        }
    }

    /// Only the kernel's hooks can name the victim.
    fn count_oom_kills(&mut self) {
        if self.recording.tracers.kernel.is_none() {
            let total = host_oom_kills();
            let count = total.saturating_sub(std::mem::replace(&mut self.oom_kills, total)) as i64;
            if count > 0 {
                let detail = "the kernel killed a process of this host for lack of memory";
                self.recording.note(Event { count, ..event("oom_kill", detail) });
            }
        }
    }

    fn keep_logbook(&mut self) {
        if let Some(earlier) = self.earlier.take_if(|_| has_started(&self.recording.gpus)) {
            if self.recording.gpus.overview().problem.is_some() {
                self.recording.gpus.recall(earlier.gpus.clone());
            }
            let (row, mut evidence) = self.recording.preface();
            earlier.fill(&row, &self.gpus(), &mut evidence);
            self.sink.send(evidence);
        }
        let (clock, count) = (self.recording.clock(), self.recording.gpus.count());
        let now = Some((clock.utc(clock::now_ns()).day_start(), clock, count));
        if self.earlier.is_none() && std::mem::replace(&mut self.logged, now) != now {
            self.logbook.write(clock, self.gpus(), false);
        }
    }

    fn gpus(&self) -> Vec<tables::Gpu> {
        self.recording.gpus.overview().gpus.into_iter().map(|found| found.gpu).collect()
    }

    /// Lets go of NVML. [`Status::gpus`] says when that is done.
    pub fn release_nvml(&mut self) {
        self.recording.gpus.release();
    }

    pub fn resume_nvml(&mut self) {
        self.recording.gpus.resume();
    }

    pub fn status(&self) -> Status {
        let Recording { tracers, gpus, census, .. } = &self.recording;
        let kernel = tracers.kernel.as_ref();
        let [untraced_threads, lost_events] =
            kernel.map(|kernel| kernel.losses()).unwrap_or_default();
        Status {
            source: tracers.source(),
            degraded: self.degraded.clone(),
            gpus: gpus.overview(),
            storage: self.sink.health(),
            runs: self.recording.runs(),
            traced_threads: census.living_thread_count(),
            untraced_threads,
            lost_events,
            map_entries: kernel.map(|kernel| kernel.map_entries()).unwrap_or_default(),
            probe_costs: kernel.map(|kernel| kernel.probe_costs()).unwrap_or_default(),
        }
    }

    pub(crate) fn source_health(&self) -> SourceHealth {
        self.recording.source_health()
    }

    /// Stores the rest. After an error, what was synced is still in the spool.
    pub fn finish(mut self) -> Result<()> {
        let end_ns = clock::now_ns();
        self.recording.note(event("agent_stopped", "the agent was stopped"));
        self.keep_logbook();
        let (clock, gpus) = (self.recording.clock(), self.gpus());
        self.recording.finish(end_ns, None, &self.sink);
        if self.earlier.is_none() {
            self.logbook.write(clock, gpus, true);
        }
        self.sink.finish()
    }
}

fn has_started(gpus: &GpuSource) -> bool {
    gpus.overview().state != NvmlState::Starting
}

fn lacking_capabilities() -> Option<String> {
    let missing = privilege::missing();
    let each =
        missing.iter().map(|missing| format!("without {}, {}", missing.name, missing.without));
    (!missing.is_empty()).then(|| each.collect::<Vec<_>>().join("; "))
}

fn host_oom_kills() -> u64 {
    parse::field(&files::text("/proc/vmstat"), "oom_kill").unwrap_or(0)
}
