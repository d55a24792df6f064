//! Metrics of the agent itself.

use procfs::WithCurrentSystemInfo;
use procfs::process::Process;

use super::{Family, Read, Sample, View, single};
use crate::daemon::health::{self, Health};
use crate::daemon::logs;
use crate::{ProbeCost, Status};

pub(super) const FAMILIES: &[Family] = &[
    Family {
        name: "whyidle_agent_info",
        labels: &["version", "cluster", "host", "source"],
        help: "Always 1. The source of causes is ebpf, proc, or nvml for none.",
        read: Read::Any(info),
    },
    Family {
        name: "whyidle_agent_healthy",
        labels: &[],
        help: "1 while /healthz passes, else 0.",
        read: Read::Any(|view| single(Some(Health::of(view.snapshot).passes().into()))),
    },
    Family {
        name: "whyidle_agent_problem",
        labels: &["check"],
        help: "1 while /healthz gives a reason for this check, else 0.",
        read: Read::Any(problems),
    },
    Family {
        name: "whyidle_agent_loop_age_seconds",
        labels: &[],
        help: "Time since the sampling loop last reported, which it does every second.",
        read: Read::Any(|view| {
            single(view.snapshot.map(|seen| seen.taken.elapsed().as_secs_f64()))
        }),
    },
    Family {
        name: "whyidle_agent_nvml_state",
        labels: &["state"],
        help: "1 for the present state: starting, sampling, releasing, released, hung or unavailable.",
        read: Read::Any(nvml_states),
    },
    Family {
        name: "whyidle_agent_nvml_restarts_total",
        labels: &[],
        help: "Times that the NVML process was started again.",
        read: Read::Status(|status| Some(status.gpus.restarts as f64)),
    },
    Family {
        name: "whyidle_agent_nvml_discarded_samples_total",
        labels: &[],
        help: "Impossible readings from the driver that were discarded.",
        read: Read::Status(|status| Some(status.gpus.discarded_samples as f64)),
    },
    Family {
        name: "whyidle_agent_source_up",
        labels: &["source"],
        help: "1 while a source of owners that is in use answers, else 0: kubelet, kubernetes_api, slurm or docker.",
        read: Read::Any(sources),
    },
    Family {
        name: "whyidle_agent_runs",
        labels: &[],
        help: "Jobs being followed.",
        read: Read::Status(|status| Some(status.runs as f64)),
    },
    Family {
        name: "whyidle_agent_traced_threads",
        labels: &[],
        help: "Threads being traced.",
        read: Read::Status(|status| Some(status.traced_threads as f64)),
    },
    Family {
        name: "whyidle_agent_untraced_threads_total",
        labels: &[],
        help: "Threads not traced because the kernel's table was full.",
        read: Read::Status(|status| Some(status.untraced_threads as f64)),
    },
    Family {
        name: "whyidle_agent_lost_kernel_events_total",
        labels: &[],
        help: "Events lost because the kernel's buffers were full.",
        read: Read::Status(|status| Some(status.lost_events as f64)),
    },
    Family {
        name: "whyidle_agent_bpf_map_entries",
        labels: &["map"],
        help: "Entries in each BPF map.",
        read: Read::Any(map_entries),
    },
    Family {
        name: "whyidle_agent_probe_runs_total",
        labels: &["probe"],
        help: "Runs of each BPF program, while the sysctl kernel.bpf_stats_enabled is 1.",
        read: Read::Any(|view| probes(view, |cost| cost.runs as f64)),
    },
    Family {
        name: "whyidle_agent_probe_seconds_total",
        labels: &["probe"],
        help: "CPU time in each BPF program, while the sysctl kernel.bpf_stats_enabled is 1.",
        read: Read::Any(|view| probes(view, |cost| cost.seconds)),
    },
    Family {
        name: "whyidle_agent_spool_bytes",
        labels: &[],
        help: "Evidence that waits to be uploaded.",
        read: Read::Status(|status| Some(status.storage.spool_bytes as f64)),
    },
    Family {
        name: "whyidle_agent_spool_max_bytes",
        labels: &[],
        help: "The spool's cap.",
        read: Read::Status(|status| Some(status.storage.spool_max_bytes as f64)),
    },
    Family {
        name: "whyidle_agent_dropped_flushes_total",
        labels: &[],
        help: "Batches of evidence, a few seconds each, lost to a full or failing spool.",
        read: Read::Status(|status| Some(status.storage.dropped_flushes as f64)),
    },
    Family {
        name: "whyidle_agent_uploads_total",
        labels: &[],
        help: "Uploads that succeeded.",
        read: Read::Status(|status| Some(status.storage.uploads as f64)),
    },
    Family {
        name: "whyidle_agent_failed_uploads_total",
        labels: &[],
        help: "Uploads that failed. Their evidence stays in the spool.",
        read: Read::Status(|status| Some(status.storage.failed_uploads as f64)),
    },
    Family {
        name: "whyidle_agent_uploaded_bytes_total",
        labels: &[],
        help: "Bytes stored in DATA.",
        read: Read::Status(|status| Some(status.storage.uploaded_bytes as f64)),
    },
    Family {
        name: "whyidle_agent_last_upload_timestamp_seconds",
        labels: &[],
        help: "Unix time of the last upload that succeeded.",
        read: Read::Status(|status| Some(status.storage.last_upload?.0 as f64 / 1e6)),
    },
    Family {
        name: "whyidle_agent_dropped_log_lines_total",
        labels: &[],
        help: "Log lines held back as repeats, or not taken by stderr.",
        read: Read::Any(|_| single(Some(logs::dropped() as f64))),
    },
    Family {
        name: "process_cpu_seconds_total",
        labels: &[],
        help: "The agent's CPU time, without its NVML process and its BPF programs.",
        read: Read::Any(|_| own(cpu_seconds)),
    },
    Family {
        name: "process_resident_memory_bytes",
        labels: &[],
        help: "The agent's resident memory, without its NVML process and its BPF maps.",
        read: Read::Any(|_| own(|me| Some(me.stat().ok()?.rss_bytes().get() as f64))),
    },
    Family {
        name: "process_open_fds",
        labels: &[],
        help: "The agent's open file descriptors.",
        read: Read::Any(|_| own(|me| Some(me.fd_count().ok()? as f64))),
    },
    Family {
        name: "process_start_time_seconds",
        labels: &[],
        help: "Unix time at which the agent started.",
        read: Read::Any(|_| own(start_time)),
    },
];

fn info(view: &View) -> Vec<Sample> {
    let labels = |status: &Status| {
        [env!("CARGO_PKG_VERSION"), &view.origin.cluster, &view.origin.host, status.source]
            .map(String::from)
    };
    view.status().map(|status| (labels(status).into(), 1.0)).into_iter().collect()
}

fn problems(view: &View) -> Vec<Sample> {
    let reasons = Health::of(view.snapshot).reasons;
    let has_reason = |check| reasons.iter().any(|reason| reason.check == check);
    let checks = health::CHECKS.into_iter().filter(|_| view.snapshot.is_some());
    checks.map(|check| (vec![check.into()], has_reason(check).into())).collect()
}

fn sources(view: &View) -> Vec<Sample> {
    let all = view.snapshot.into_iter().flat_map(|snapshot| &snapshot.sources.up);
    all.map(|&(source, is_up)| (vec![source.into()], is_up.into())).collect()
}

fn nvml_states(view: &View) -> Vec<Sample> {
    let present = view.status().map(|status| health::name_of(status.gpus.state));
    let sample = |state: &str| Some((vec![state.into()], (state == present?).into()));
    health::NVML_STATES.into_iter().filter_map(sample).collect()
}

fn map_entries(view: &View) -> Vec<Sample> {
    let maps = view.status().into_iter().flat_map(|status| &status.map_entries);
    maps.map(|(name, entries)| (vec![name.to_lowercase()], *entries as f64)).collect()
}

/// With its statistics off, the kernel gives zeros, which would say that the probes are free.
fn probes(view: &View, read: fn(&ProbeCost) -> f64) -> Vec<Sample> {
    let costs = view.status().map_or(&[][..], |status| &status.probe_costs);
    let is_measured = costs.iter().any(|cost| cost.runs > 0);
    costs.iter().filter(|_| is_measured).map(|cost| (vec![cost.name.clone()], read(cost))).collect()
}

fn own(read: fn(Process) -> Option<f64>) -> Vec<Sample> {
    single(Process::myself().ok().and_then(read))
}

fn cpu_seconds(process: Process) -> Option<f64> {
    let stat = process.stat().ok()?;
    Some((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

fn start_time(process: Process) -> Option<f64> {
    let since_boot = process.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64;
    Some(procfs::boot_time_secs().ok()? as f64 + since_boot)
}
