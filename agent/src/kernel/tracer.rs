//! Loads the BPF programs and reads their maps. Dropping the tracer detaches everything.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use anyhow::Context;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{BtfTracePoint, Iter, PerfEvent};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use whyidle_agent_ebpf::{Landmarks, Life, MAX_WANTED, Settings, Span, Thread, Traffic, loss};

use super::btf::{self, KernelTypes};
use super::sums::Sums;
use super::tailor::{self, Shortcuts};
use super::{Error, batch, calls};
use crate::privilege;

/// Not a divisor of any common timer rate, so that it does not lock onto periodic work.
pub const SAMPLE_HZ: u64 = 49;

/// Each CPU keeps this many free entries of an LRU map, which evicts before it takes another's.
const SPARE_ENTRIES_PER_CPU: u32 = 128;

const TRACEPOINTS: [&str; 9] = [
    "sched_switch",
    "sched_process_wait",
    "sched_waking",
    "sched_process_fork",
    "sched_process_exec",
    "task_rename",
    "inet_sock_set_state",
    "tcp_rcv_space_adjust",
    "net_dev_queue",
];
/// A kernel can be built without these.
const OPTIONAL_TRACEPOINTS: [&str; 2] = ["io_uring_file_get", "io_uring_complete"];
/// The first that the kernel has is used.
const FAULT_TRACEPOINTS: [&str; 2] = ["mm_filemap_fault", "mm_filemap_add_to_page_cache"];

/// Lets aya move a shared record as plain bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks: no padding, any bits valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// What one BPF program has cost. The kernel counts only while `kernel.bpf_stats_enabled` is set.
#[derive(Clone, Debug)]
pub struct ProbeCost {
    pub name: String,
    pub runs: u64,
    pub seconds: f64,
}

pub enum Message {
    Life(Life),
    Span(Span),
    Traffic(Traffic),
}

pub struct Tracer {
    events: RingBuf<MapData>,
    threads: HashMap<MapData, u32, Plain<Thread>>,
    pub sums: Sums,
    landmarks: HashMap<MapData, u64, Plain<Landmarks>>,
    spawner: Array<MapData, u32>,
    wanted: HashMap<MapData, u32, u32>,
    listening_ports: HashMap<MapData, u32, u32>,
    losses: PerCpuArray<MapData, u64>,
    pub programs: Ebpf,
}

impl Tracer {
    pub fn load(phase_ns: u64) -> Result<Self, Error> {
        if !privilege::may_trace() {
            return Err(Error::NoPrivilege);
        }
        let raw = fs::read(btf::PATH);
        let raw = raw.map_err(|error| Error::Unsupported(format!("{}: {error}", btf::PATH)))?;
        let types = KernelTypes::parse(&raw)?;
        let layout = types.layout()?;
        let namespace = fs::metadata("/proc/self/ns/pid");
        let namespace = namespace.map_err(|error| Error::Unsupported(format!("/proc: {error}")))?;
        let settings = Settings {
            phase_ns,
            pid_namespace: [kernel_device(namespace.dev()).into(), namespace.ino()],
            run_queue_to_preempt_count: types.run_queue_to_preempt_count(&layout)?,
            uvm_major: uvm_major().unwrap_or(0),
            hardirq_mask: types.hardirq_mask(),
            word_type: 0,
            takes_seats: 0,
            layout,
            calls: calls::classes(),
            details: calls::details(),
        };
        let faults = FAULT_TRACEPOINTS.into_iter().find(|name| types.has_tracepoint(name));
        let optional = OPTIONAL_TRACEPOINTS.into_iter().filter(|name| types.has_tracepoint(name));
        let tracepoints: Vec<_> = TRACEPOINTS.into_iter().chain(faults).chain(optional).collect();
        let shortcuts = types.shortcuts();
        drop(types);
        let attach = |shortcuts| Self::attach(&raw, settings, &tracepoints, shortcuts);
        // A vendor's kernel may have a shortcut's name and not all that it needs.
        attach(shortcuts).or_else(|refusal| {
            let tracer = attach(Shortcuts::default()).map_err(explain)?;
            tracing::warn!("tracing without shortcuts, at more cost: {}", explain(refusal));
            Ok(tracer)
        })
    }

    fn attach(
        raw_btf: &[u8],
        mut settings: Settings,
        tracepoints: &[&'static str],
        shortcuts: Shortcuts,
    ) -> anyhow::Result<Self> {
        settings.word_type = shortcuts.cast.map_or(0, |cast| cast.word_type);
        settings.takes_seats = shortcuts.is_sparse.into();
        let btf = Btf::parse(raw_btf, Endianness::default())?;
        let mut loader = EbpfLoader::new();
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        for (name, entries) in whyidle_agent_ebpf::FORGETFUL_MAPS {
            loader.map_max_entries(name, entries + cpus * SPARE_ENTRIES_PER_CPU);
        }
        let mut programs = loader
            .btf(Some(&btf))
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .load(bytemuck::cast_slice(&tailor::object(shortcuts)?))?;
        for &name in tracepoints {
            let program: &mut BtfTracePoint =
                programs.program_mut(name).context(name)?.try_into()?;
            program.load(name, &btf).and_then(|()| program.attach()).context(name)?;
        }
        let adopt: &mut Iter = programs.program_mut("adopt").context("adopt")?.try_into()?;
        adopt.load("task", &btf).context("adopt")?;
        let sampler = programs.program_mut("cpu_sample").context("cpu_sample")?;
        let sampler: &mut PerfEvent = sampler.try_into()?;
        sampler.load().context("cpu_sample")?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            sampler.attach(clock, scope, SamplePolicy::Frequency(SAMPLE_HZ), false)?;
        }
        let mut map = |name| -> anyhow::Result<Map> { programs.take_map(name).context(name) };
        let (Map::Array(seats), Map::HashMap(overflow)) = (map("SEATED_SUMS")?, map("SUMS")?)
        else {
            anyhow::bail!("the maps of sums are of other kinds");
        };
        Ok(Self {
            events: map("EVENTS")?.try_into()?,
            threads: map("THREADS")?.try_into()?,
            sums: Sums::new(seats, overflow)?,
            landmarks: map("LANDMARKS")?.try_into()?,
            spawner: map("SPAWNER")?.try_into()?,
            wanted: map("WANTED")?.try_into()?,
            listening_ports: map("LISTENING_PORTS")?.try_into()?,
            losses: map("LOSSES")?.try_into()?,
            programs,
        })
    }

    pub fn tracing_children<T>(&mut self, spawn: impl FnOnce() -> T) -> T {
        // The self-check fails if these writes do.
        let _ = self.spawner.set(0, nix::unistd::gettid().as_raw() as u32, 0);
        let spawned = spawn();
        let _ = self.spawner.set(0, 0, 0);
        spawned
    }

    /// Traces every thread of these processes, and announces each, traced before or not.
    pub fn adopt(&mut self, pids: &[i32], count_losses: bool) -> anyhow::Result<()> {
        let adopt: &mut Iter = self.programs.program_mut("adopt").context("adopt")?.try_into()?;
        for batch in pids.chunks(MAX_WANTED as usize) {
            let mut walk = || -> anyhow::Result<u64> {
                for pid in batch {
                    self.wanted.insert(*pid as u32, u32::from(count_losses), 0)?;
                }
                let link = adopt.attach()?;
                let mut tasks = adopt.take_link(link)?.into_file()?;
                Ok(io::copy(&mut tasks, &mut io::sink())?)
            };
            let walked = walk();
            batch.iter().for_each(|pid| drop(self.wanted.remove(&(*pid as u32))));
            walked?;
        }
        Ok(())
    }

    /// Stops tracing the threads that `is_leaving` picks, and returns them.
    pub fn release(&mut self, is_leaving: impl Fn(&Thread) -> bool) -> Vec<Thread> {
        let mut leaving: Vec<_> = self.entries().filter(|(_, thread)| is_leaving(thread)).collect();
        leaving.retain(|(tid, _)| self.threads.remove(tid).is_ok());
        leaving.into_iter().map(|(_, thread)| thread).collect()
    }

    /// So that a traced thread's connection to a port from before tracing is reported too.
    pub fn note_listening(&mut self, port: u16) {
        let _ = self.listening_ports.insert(u32::from(port), 1, 0);
    }

    /// The programs remove an entry as its process ends, which can be just before it is set.
    pub fn retain_landmarks(&mut self, is_living: impl Fn(u64) -> bool) -> usize {
        let keys =
            batch::entries::<u64, Landmarks>(self.landmarks.map()).map(|(process, _)| process);
        let (kept, gone): (Vec<_>, Vec<_>) =
            keys.partition(|process| is_living(*process) || self.has_thread(*process));
        gone.iter().for_each(|process| drop(self.landmarks.remove(process)));
        kept.len()
    }

    pub fn probe_costs(&self) -> Vec<ProbeCost> {
        let cost = |(name, program): (&str, &aya::programs::Program)| {
            let info = program.info().ok()?;
            let (runs, seconds) = (info.run_count(), info.run_time().as_secs_f64());
            Some(ProbeCost { name: name.into(), runs, seconds })
        };
        let mut costs: Vec<_> = self.programs.programs().filter_map(cost).collect();
        costs.sort_by(|a, b| a.name.cmp(&b.name));
        costs
    }

    pub fn set_landmarks(&mut self, process: u64, landmarks: Landmarks) {
        // With the table full, the process's waits are only told apart less finely.
        let _ = self.landmarks.insert(process, Plain(landmarks), 0);
    }

    pub fn landmarks(&self, process: u64) -> Landmarks {
        self.landmarks.get(&process, 0).map(|found| found.0).unwrap_or_default()
    }

    pub fn take_messages(&mut self) -> Vec<Message> {
        // A bound, since a storm could refill the ring as fast as it is read.
        let most = whyidle_agent_ebpf::EVENT_RING_BYTES as usize / size_of::<Span>();
        let next = || {
            let item = self.events.next()?;
            let life = bytemuck::try_pod_read_unaligned(&item).map(Message::Life);
            life.or_else(|_| bytemuck::try_pod_read_unaligned(&item).map(Message::Span))
                .or_else(|_| bytemuck::try_pod_read_unaligned(&item).map(Message::Traffic))
                .ok()
        };
        std::iter::from_fn(next).take(most).collect()
    }

    /// The live threads.
    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.entries().map(|(_, thread)| thread)
    }

    /// A walk can miss a thread that is born meanwhile.
    pub fn has_thread(&self, id: u64) -> bool {
        self.thread(id).is_some()
    }

    /// A thread that has taken over its process's id by exec is not found.
    pub fn thread(&self, id: u64) -> Option<Thread> {
        Some(self.threads.get(&Thread::tid_of(id), 0).ok()?.0).filter(|thread| thread.id == id)
    }

    fn entries(&self) -> impl Iterator<Item = (u32, Thread)> {
        batch::entries(self.threads.map())
    }

    /// Threads not traced and events lost, since the start.
    pub fn losses(&self) -> [u64; 2] {
        [loss::THREADS, loss::EVENTS]
            .map(|slot| self.losses.get(&slot, 0).map_or(0, |counts| counts.iter().sum()))
    }
}

/// A device number from `stat`, in the form that the kernel uses inside.
pub fn kernel_device(device: u64) -> u32 {
    (libc::major(device) << 20) | libc::minor(device)
}

fn uvm_major() -> Option<u32> {
    let devices = fs::read_to_string("/proc/devices").ok()?;
    devices.lines().find_map(|line| line.strip_suffix(" nvidia-uvm")?.trim().parse().ok())
}

fn explain(error: anyhow::Error) -> Error {
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.raw_os_error() == Some(libc::EPERM)) {
        return Error::Refused;
    }
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let is_paranoid = level.trim().parse().is_ok_and(|level: i32| level > 2);
    if is_paranoid && error.to_string().starts_with("`perf_event_open`") {
        return Error::Paranoid;
    }
    // A verifier's log runs to megabytes, and gives its reason just before the closing statistics.
    let text = format!("{error:#}");
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    let reason = lines.take_while(|line| !line.starts_with("verification time")).last();
    Error::Rejected(reason.map_or(first.into(), |reason| format!("{error}: {reason}")))
}
