//! Records one command from its spawn to its exit, without ever standing in its way.

use std::io;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use whyidle_pipeline::tables::{self, Run};
use whyidle_pipeline::{Data, Origin, Spooling, Timestamp};

use crate::clock::{self, Clock};
use crate::gpu::GpuSource;
use crate::marks::MarkSource;
use crate::owners::slurm;
use crate::recording::{Description, Recording, Subject, new_id};
use crate::servers::ServerSource;
use crate::sink::Sink;
use crate::tracers::{Tracers, Tracing};
use crate::{Sources, User, Warn, host, user};

const FINISH_PATIENCE: Duration = Duration::from_secs(30);

pub struct Options {
    pub data: Data,
    pub origin: Origin,
    /// A command that calls [`serve_nvml`](crate::serve_nvml). NVML can hang or crash its caller.
    pub nvml_process: Command,
    pub workload: String,
    pub labels: Vec<(String, String)>,
    pub price_per_hour: Option<f64>,
    /// Whether to time the job's synchronize and allocation calls with uprobes.
    pub cuda_probes: bool,
    /// Who the job and the files belong to, if not this process's user.
    pub user: Option<User>,
    pub warn: Warn,
}

/// Ready to record a command.
pub struct Recorder {
    description: Description,
    run: Run,
    clock: Clock,
    tracers: Tracers,
    gpus: GpuSource,
    sources: Sources,
    sink: Sink,
    warn: Warn,
}

/// A recording in progress.
pub struct Running {
    run: String,
    started_at: Timestamp,
    stop: Sender<(u64, i32)>,
    outcome: Receiver<Result<()>>,
}

/// A recording that was stored.
pub struct Recorded {
    pub run: String,
    pub started_at: Timestamp,
}

impl Recorder {
    /// Fails if nothing could be recorded. Without kernel tracing, it warns and samples `/proc`.
    pub fn prepare(options: Options) -> Result<Self> {
        Self::prepare_with(options, Sources::default())
    }

    pub fn prepare_with(options: Options, sources: Sources) -> Result<Self> {
        let Options { origin, warn, .. } = options;
        let mut gpus = GpuSource::start(options.nvml_process, warn)?;
        let clock = Clock::read();
        let tracers = Tracers::start(Tracing::Auto, options.cuda_probes, clock, warn)?;
        gpus.await_devices()?;
        let id = new_id();
        let sink =
            Sink::open(&options.data, &id, &Spooling::default(), options.user.as_ref(), warn)?;
        tracers.explain();
        let recording = tables::Recording {
            kind: "record".into(),
            price_per_hour: options.price_per_hour,
            ..host::describe(&origin)
        };
        let user_name = user::name_of(options.user.as_ref());
        let mut labels = slurm::own_labels(&user_name);
        labels.retain(|(key, _)| options.labels.iter().all(|(given, _)| given != key));
        labels.extend(options.labels);
        let run = Run {
            run: id.clone(),
            kind: "command".into(),
            workload: options.workload,
            user_name: Some(user_name),
            ..Run::default()
        };
        let description = Description { id, origin, recording, labels };
        Ok(Self { description, run, clock, tracers, gpus, sources, sink, warn })
    }

    /// Starts `command`, and records it and all that it starts. The error is the command's own.
    pub fn spawn(mut self, command: &mut Command) -> io::Result<(Child, Running)> {
        let marks = MarkSource::of_command(&self.sources.marks, command, self.warn);
        let servers = ServerSource::of_command(&self.sources.servers, &self.run.run, self.warn);
        let start_ns = clock::now_ns();
        let child = match &mut self.tracers.kernel {
            Some(kernel) => kernel.tracing_children(|| command.spawn()),
            None => command.spawn(),
        };
        let Self { description, run, clock, mut tracers, gpus, sink, warn, .. } = self;
        let child = match child {
            Ok(child) => child,
            Err(error) => {
                let _ = sink.finish();
                return Err(error);
            }
        };
        let pid = child.id() as i32;
        if let Some(proc) = &mut tracers.proc {
            proc.follow(pid, start_ns);
        }
        let (subject, run) = (Subject::Command { run, pid }, description.id.clone());
        let recording = Recording::new(
            description,
            subject,
            (clock, start_ns),
            (tracers, gpus, servers, marks),
            warn,
        );
        let ((stop, stopped), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        // If the thread cannot start, `finish` says that the recorder stopped.
        let _ = thread::Builder::new()
            .name("whyidle-sampler".into())
            .spawn(move || report.send(record(recording, sink, &stopped)));
        Ok((child, Running { run, started_at: clock.utc(start_ns), stop, outcome }))
    }
}

impl Running {
    /// Call when the command has exited. Gives up after half a minute.
    pub fn finish(self, exit_code: i32) -> Result<Recorded> {
        let _ = self.stop.send((clock::now_ns(), exit_code));
        let outcome = self.outcome.recv_timeout(FINISH_PATIENCE).ok();
        outcome
            .context("the recorder stopped early; `whyidle report` reads what it had stored")??;
        Ok(Recorded { run: self.run, started_at: self.started_at })
    }
}

fn record(mut recording: Recording, sink: Sink, stopped: &Receiver<(u64, i32)>) -> Result<()> {
    let (end_ns, exit_code) = loop {
        match stopped.recv_timeout(recording.pause()) {
            Ok(end) => break end,
            Err(RecvTimeoutError::Disconnected) => return sink.finish(),
            Err(RecvTimeoutError::Timeout) => recording.step(&sink),
        };
    };
    let gpu_count = recording.finish(end_ns, Some(exit_code), &sink);
    sink.finish()?;
    ensure!(gpu_count > 0, "NVML never listed a GPU; check that `nvidia-smi` works");
    Ok(())
}
