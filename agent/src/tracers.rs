//! Chooses how threads are followed: by the kernel, else from `/proc`, else not at all.

use std::collections::HashSet;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use whyidle_pipeline::Evidence;

use crate::Warn;
use crate::census::Census;
use crate::clock::Clock;
use crate::flush::Flush;
use crate::kernel::KernelSource;
use crate::proc::ProcSource;
use crate::scope::Changes;

/// Where the causes of idle time come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tracing {
    /// eBPF if it works here, else `/proc`.
    #[default]
    Auto,
    /// eBPF, or an error.
    Ebpf,
    Proc,
    /// Only NVML is read.
    Off,
}

pub struct Tracers {
    pub kernel: Option<KernelSource>,
    pub proc: Option<ProcSource>,
    /// Why the kernel is not traced.
    pub degraded: Option<String>,
    warn: Warn,
}

impl Tracers {
    pub fn start(tracing: Tracing, cuda_probes: bool, clock: Clock, warn: Warn) -> Result<Self> {
        let mut kernel = match tracing {
            Tracing::Auto | Tracing::Ebpf => {
                KernelSource::start(clock).map_err(|why| why.to_string())
            }
            Tracing::Proc | Tracing::Off => Err("eBPF is turned off in the configuration".into()),
        };
        match &mut kernel {
            Err(why) if tracing == Tracing::Ebpf => {
                bail!("the configuration demands eBPF, but {why}")
            }
            Err(_) if cuda_probes => warn("CUDA probes need kernel tracing, and are left out"),
            Ok(kernel) if cuda_probes => {
                if let Err(error) = kernel.probe_cuda(warn) {
                    warn(&format!("jobs run without CUDA probes: {error}"));
                }
            }
            _ => {}
        }
        let degraded = kernel.as_ref().err().cloned();
        let wants_proc = kernel.is_err() && tracing != Tracing::Off;
        let proc = wants_proc.then(|| ProcSource::start(clock)).flatten();
        Ok(Self { kernel: kernel.ok(), proc, degraded, warn })
    }

    /// Tells the user what it means that the kernel is not traced.
    pub fn explain(&self) {
        let Some(why) = &self.degraded else { return };
        (self.warn)(&match self.proc {
            Some(_) => format!("causes will be estimated from /proc. For exact ones: {why}"),
            None => format!("busy and idle time will be recorded, but not their causes: {why}"),
        });
    }

    pub fn source(&self) -> &'static str {
        match (&self.kernel, &self.proc) {
            (Some(_), _) => "ebpf",
            (_, Some(_)) => "proc",
            _ => "nvml",
        }
    }

    /// Brings the census up to date. `holders` are in it afterwards, if they are followed.
    pub fn poll(&mut self, census: &mut Census, holders: impl Iterator<Item = i32>) {
        if let Some(kernel) = &mut self.kernel {
            kernel.poll(census);
        }
        if let Some(proc) = &mut self.proc {
            proc.poll(census, holders);
        }
    }

    /// A process that holds a GPU has loaded `libcuda` by now.
    pub fn note_holder(&mut self, process: u64) {
        self.kernel.iter_mut().for_each(|kernel| kernel.note_holder(process));
        self.proc.iter_mut().for_each(|proc| proc.note_holder(process));
    }

    /// Each run with a mount point that its evidence names.
    pub fn named_mounts<'a>(
        &'a self,
        census: &'a Census,
    ) -> impl Iterator<Item = (String, String)> {
        let traced = self.kernel.iter().flat_map(KernelSource::named_mounts);
        let sampled = self.proc.iter().flat_map(|proc| proc.named_mounts(census));
        traced.chain(sampled).map(|(run, mount)| (run.into(), mount.into()))
    }

    pub fn apply(&mut self, Changes { adopt, release }: Changes, census: &mut Census) {
        if !release.is_empty() {
            self.kernel.iter_mut().for_each(|kernel| kernel.release(&release, census));
            self.proc.iter_mut().for_each(|proc| proc.release(&release, census));
        }
        if adopt.is_empty() {
            return;
        }
        if let Some(Err(error)) = self.kernel.as_mut().map(|kernel| kernel.adopt(&adopt)) {
            (self.warn)(&format!("a job cannot be traced, so its causes are unknown: {error:#}"));
        }
        self.proc.iter_mut().for_each(|proc| proc.adopt(&adopt));
        self.poll(census, std::iter::empty());
    }

    /// The far ends of the connections that threads waited on, as of the last flush.
    pub fn take_peers(&mut self) -> HashSet<SocketAddr> {
        let kernels = self.kernel.as_mut().map(|kernel| std::mem::take(&mut kernel.peers));
        kernels
            .or(self.proc.as_mut().map(|proc| std::mem::take(&mut proc.peers)))
            .unwrap_or_default()
    }

    pub fn flush(&mut self, flush: &Flush, census: &mut Census, evidence: &mut Evidence) {
        self.kernel.iter_mut().for_each(|kernel| kernel.flush(flush, census, evidence));
        self.proc.iter_mut().for_each(|proc| proc.flush(flush, census, evidence));
    }
}
