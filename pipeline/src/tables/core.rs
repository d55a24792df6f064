//! The tables of recordings, runs, GPUs and threads.

use crate::Timestamp;
use crate::schema::tables;

tables! {
    /// One run of an agent on one unbroken clock. It covers `ts` to `end_ts`, and the row is
    /// written again as `end_ts` grows.
    Recording in recordings, superseded by [ts], until end_ts {
        /// Start of the recording, or of the day.
        ts: Timestamp,
        /// Evidence is complete up to here.
        end_ts: Timestamp,
        /// The cluster in the object's path.
        cluster_name: String,
        /// The host in the object's path.
        host_name: String,
        /// The kernel's id for this boot.
        boot_id: Option<String>,
        /// What made it: `record` or `agent`.
        kind: String,
        /// Its best source of evidence: `ebpf`, `proc` or `nvml`.
        source: String,
        /// Why its source is not `ebpf`.
        degraded: Option<String>,
        /// Version of whyidle.
        agent_version: String,
        /// The kernel's release.
        kernel_version: Option<String>,
        /// CPU samples a second on each CPU.
        cpu_sample_hz: Option<i32>,
        /// Price of one GPU-hour, from `record --price`.
        price_per_hour: Option<f64>,
        /// The cloud's name for this kind of machine.
        instance_type: Option<String>,
        /// The cloud's id for this machine.
        instance_id: Option<String>,
        /// `spot` or `on-demand`.
        capacity_type: Option<String>,
        /// The cloud region.
        region: Option<String>,
        /// Zero of the monotonic clock. It moves when the system clock steps, or the host sleeps.
        booted_at: Option<Timestamp>,
    }

    /// One execution of a workload. The latest row of a run is current.
    Run in runs, superseded by [run] {
        /// When the row was written.
        ts: Timestamp,
        /// Its id.
        run: String,
        /// What it is: `command`; or, found by the daemon, a `pod`, `slurm` job, `container`, other `cgroup` or
        /// process `group`.
        kind: String,
        /// A name that stays the same between runs.
        workload: String,
        /// The user that it runs as.
        user_name: Option<String>,
        /// When it was started.
        started_at: Timestamp,
        /// When it ended.
        ended_at: Option<Timestamp>,
        /// Its exit code, or 128 plus the signal that ended it.
        exit_code: Option<i32>,
    }

    /// A label of a run.
    Label in labels, superseded by [run, key] {
        /// When the row was written.
        ts: Timestamp,
        /// The run; NULL for a label of the host.
        run: Option<String>,
        /// The label's name.
        key: String,
        /// The label's value.
        value: String,
    }

    /// A physical GPU of the host.
    Gpu in gpus, superseded by [gpu_uuid] {
        /// When the row was written.
        ts: Timestamp,
        /// NVML's UUID, the only stable key of a card.
        gpu_uuid: String,
        /// NVML's product name.
        gpu_model: Option<String>,
        /// NVML's index, which can change at boot.
        gpu_index: Option<i32>,
        /// The N of `/dev/nvidiaN`.
        minor_number: Option<i32>,
        /// Its PCI address.
        pci_bus_id: Option<String>,
        /// The driver's version.
        driver_version: Option<String>,
        /// Size of its memory.
        memory_total_bytes: Option<i64>,
        /// The enforced power limit.
        power_limit_mw: Option<i32>,
        /// Whether it is in MIG mode.
        mig_enabled: Option<bool>,
    }

    /// A GPU's utilization over an interval. Intervals of one GPU never overlap; time that no row
    /// covers was not observed. The first and last may reach outside the recording.
    GpuSample in gpu_samples, ordered by [gpu_uuid, ts], until end_ts {
        /// Start of the interval.
        ts: Timestamp,
        /// End of the interval.
        end_ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// Share of the interval in which a kernel ran; NULL if it could not be read.
        busy_percent: Option<i32>,
        /// Share of the interval in which device memory was read or written.
        memory_busy_percent: Option<i32>,
        /// `ring` for the driver's own samples, `point` for frequent readings where it has none, `dcgm` for a dcgm-exporter's.
        method: String,
        /// Why `busy_percent` is NULL.
        missing: Option<String>,
    }

    /// One poll of a GPU, about once a second. A value that NVML does not give is NULL.
    GpuState in gpu_states, ordered by [gpu_uuid, ts] {
        /// When it was polled.
        ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// Memory in use. It includes the driver's reservation only where that is NULL.
        memory_used_bytes: Option<i64>,
        /// Memory that the driver keeps for itself.
        memory_reserved_bytes: Option<i64>,
        /// Power draw.
        power_mw: Option<i32>,
        /// Energy since the driver was loaded.
        energy_mj: Option<i64>,
        /// Temperature of the die.
        temperature_c: Option<i32>,
        /// Clock of the streaming multiprocessors.
        sm_clock_mhz: Option<i32>,
        /// Clock of the memory.
        memory_clock_mhz: Option<i32>,
        /// NVML's bit mask of reasons for a lowered clock.
        clock_event_reasons: Option<i64>,
        /// How many processes NVML listed; NULL if it gave no list.
        holder_count: Option<i32>,
    }

    /// A process that had a context on a GPU at one poll.
    GpuHolder in gpu_holders, ordered by [gpu_uuid, process, ts] {
        /// The `ts` of the poll in `gpu_states`.
        ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// The row in `processes`.
        process: i64,
        /// NVML's list: `compute`, `graphics` or `mps`.
        kind: String,
        /// Device memory that it held.
        memory_bytes: Option<i64>,
        /// The MIG slice that it held.
        mig_uuid: Option<String>,
    }

    /// A part of a GPU in MIG mode, for as long as the card's layout stayed the same. Of the rows that
    /// differ only in their end, the longest is current.
    MigSlice in mig_slices, superseded by [gpu_uuid, mig_uuid, ts], until end_ts {
        /// Start of the layout, or of the day.
        ts: Timestamp,
        /// End of the layout, or of what is known of it.
        end_ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// NVML's UUID of the slice; NULL for the capacity that is in no slice.
        mig_uuid: Option<String>,
        /// NVML's name, which ends in the profile.
        mig_model: Option<String>,
        /// Its GPU instance. Ids are reused.
        gpu_instance_id: Option<i32>,
        /// Its compute instance within that.
        compute_instance_id: Option<i32>,
        /// Its share of the card's compute slices, from 0 to 1.
        fraction: f64,
        /// Size of its GPU instance's memory.
        memory_total_bytes: Option<i64>,
    }

    /// The utilization of a row of `mig_slices` over an interval, from GPM or DCGM. Intervals of one slice
    /// never overlap.
    MigSample in mig_samples, ordered by [gpu_uuid, mig_uuid, ts], until end_ts {
        /// Start of the interval.
        ts: Timestamp,
        /// End of the interval.
        end_ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// As in `mig_slices`.
        mig_uuid: Option<String>,
        /// Share of the interval in which its GPU instance had work; NULL if it could not be read.
        busy_percent: Option<i32>,
        /// Why `busy_percent` is NULL.
        missing: Option<String>,
        /// `dcgm` if it is from a dcgm-exporter; NULL if it is from GPM.
        method: Option<String>,
    }

    /// A time in which a GPU or MIG slice was given to a run, whether or not the run used it. Of the
    /// rows that differ only in their end, the longest is current.
    Allocation in allocations, superseded by [gpu_uuid, mig_uuid, run, ts], until end_ts {
        /// Start of the interval, or of the day.
        ts: Timestamp,
        /// End of the interval, or of what is known of it.
        end_ts: Timestamp,
        /// The card.
        gpu_uuid: String,
        /// The MIG slice, if it was given one.
        mig_uuid: Option<String>,
        /// The row in `runs`.
        run: String,
        /// What it asked for: the number of its replicas on a shared device, else 1.
        units: i32,
        /// `time-slicing` or `mps`, if the device is offered in replicas.
        sharing: Option<String>,
        /// Who gave it: `kubelet`, `slurm` or `docker`.
        source: String,
        /// False if the run's processes could not be told from others', as for a pod whose UID is unknown.
        is_identified: bool,
    }

    /// NVML's estimate of one process's use of a GPU from `since_ts` to `ts`. An idle process has no row.
    GpuProcessSample in gpu_process_samples, ordered by [gpu_uuid, process, ts] {
        /// The driver's time of the sample.
        ts: Timestamp,
        /// The start of the time that it is a mean of; NULL for all that the driver remembers.
        since_ts: Option<Timestamp>,
        /// The card.
        gpu_uuid: String,
        /// The row in `processes`.
        process: i64,
        /// Share of the time in which its kernels ran.
        busy_percent: i32,
        /// Share of the time in which it read or wrote device memory.
        memory_busy_percent: Option<i32>,
    }

    /// A process that was traced or held a GPU. The latest row of a process is current.
    Process in processes, superseded by [process] {
        /// When the row was written.
        ts: Timestamp,
        /// Its number in the recording, which is also that of its first thread. Never reused.
        process: i64,
        /// The `process` that started it, if that is traced.
        parent: Option<i64>,
        /// Its id in the agent's PID namespace.
        pid: i32,
        /// Its name as the kernel has it, at most 15 bytes; NULL if the process was not visible.
        name: Option<String>,
        /// Its user.
        uid: Option<i64>,
        /// Its control group.
        cgroup: Option<String>,
        /// The run that it belongs to.
        run: Option<String>,
        /// Whether its threads are traced.
        traced: bool,
        /// When it started.
        started_at: Option<Timestamp>,
        /// When it ended.
        ended_at: Option<Timestamp>,
        /// When tracing began, if it was running already.
        traced_at: Option<Timestamp>,
    }

    /// A traced thread. The latest row of a thread is current.
    Thread in threads, superseded by [thread] {
        /// When the row was written.
        ts: Timestamp,
        /// Its number in the recording. Never reused.
        thread: i64,
        /// The row in `processes`.
        process: i64,
        /// Its id in the agent's PID namespace.
        tid: i32,
        /// Its name as the kernel has it, at most 15 bytes.
        name: String,
        /// When it started, or began to be traced.
        started_at: Timestamp,
        /// When it ended, or left the daemon's scope.
        ended_at: Option<Timestamp>,
        /// True once a return address in `libcuda` has been found on its stack. Holders only.
        has_called_cuda: Option<bool>,
    }

    /// The time that a thread spent in one way during one second. With `thread_spans`, this adds
    /// up to the thread's life.
    ThreadSum in thread_sums, ordered by [ended_by, state, thread, waker, resource, token, in_cuda, detail, cuda_call, sync_step, ts] {
        /// Start of the UTC second.
        ts: Timestamp,
        /// The row in `threads`.
        thread: i64,
        /// `running`, `runnable`, `throttled`, or what it was blocked on.
        state: String,
        /// The peer, port, mount point or system call.
        resource: Option<String>,
        /// Equal for waits on the same pipe, or with a time-out on the same futex.
        token: Option<i32>,
        /// Whether its stack had an address inside `libcuda` when it blocked.
        in_cuda: bool,
        /// What ended the wait: `thread`, `outsider`, `interrupt`, `kernel` or `signal`. From
        /// `/proc`, which does not say: `guess` where a `waker` is given.
        ended_by: Option<String>,
        /// The traced thread that ended the wait. For the part of a wait before that thread was
        /// born, its nearest older ancestor. If no thread ended a wait for one child, that child.
        waker: Option<i64>,
        /// The time.
        duration_us: i32,
        /// How many such waits ended in this second. Kept only for a futex, or where there is a `token`.
        waits: Option<i32>,
        /// For a file: `read`, `write`, `sync`, `lookup` or `fault`. For a wait in epoll, whose
        /// state is that of the descriptor that it stands for: `event_loop`.
        detail: Option<String>,
        /// `sync` or `alloc` inside a call that `--cuda-probes` timed; else `other` if `libcuda`
        /// was the nearest caller on the stack.
        cuda_call: Option<String>,
        /// With `--cuda-probes`, the step, from 1, since the thread last had to wait in a synchronize
        /// call. A step is a stretch of mostly one state.
        sync_step: Option<i32>,
    }

    /// A long interval of a thread. An open one is written again at least every 20 s. Of the rows with
    /// the same thread and `ts`, a closed one is current, else the longest.
    ThreadSpan in thread_spans, superseded by [thread, ts], until end_ts {
        /// Start of the interval, or of the day.
        ts: Timestamp,
        /// End of the interval, or of what is known of it.
        end_ts: Timestamp,
        /// The row in `threads`.
        thread: i64,
        /// As in `thread_sums`.
        state: String,
        /// As in `thread_sums`.
        resource: Option<String>,
        /// As in `thread_sums`.
        token: Option<i32>,
        /// As in `thread_sums`.
        in_cuda: bool,
        /// As in `thread_sums`.
        ended_by: Option<String>,
        /// As in `thread_sums`.
        waker: Option<i64>,
        /// Whether the thread was still in this state at `end_ts`.
        is_open: bool,
        /// As in `thread_sums`.
        detail: Option<String>,
        /// As in `thread_sums`.
        cuda_call: Option<String>,
        /// As in `thread_sums`.
        sync_step: Option<i32>,
    }

    /// A time in which a traced process listened on a TCP port, or owed or awaited an answer. Short
    /// ones that touch are merged. Of the rows that differ only in their end, the longest is current.
    SocketSpan in socket_spans, superseded by [kind, resource, thread, ts], until end_ts {
        /// Start of the interval, or of the day.
        ts: Timestamp,
        /// End of the interval, or of what is known of it.
        end_ts: Timestamp,
        /// The row in `threads` that began it.
        thread: i64,
        /// `listen`; `request`, from reading on an accepted socket to the end of the answer; `call`,
        /// an outbound exchange begun right after a request was read; or `connect`, the moment at
        /// which a process first connected to a port that the run itself listens on.
        kind: String,
        /// The peer of a call; otherwise `port N`.
        resource: String,
        /// Whether an answer ended it. False while it is open, or if its socket was closed first.
        is_answered: bool,
    }

    /// How often the CPU sampler found a thread doing one thing during one second.
    CpuSample in cpu_samples, ordered by [ts, thread, state, in_cuda] {
        /// Start of the UTC second.
        ts: Timestamp,
        /// The row in `threads`.
        thread: i64,
        /// `running` for the program's own work; else `file`, `gpu_device`, `memory`, `yield` (in
        /// `sched_yield`, `poll` or the like) or `spin` (at a spin-wait instruction).
        state: String,
        /// The mount point of a file.
        resource: Option<String>,
        /// Whether it ran in `libcuda`, or had an address of it on its stack.
        in_cuda: bool,
        /// The count.
        samples: i32,
        /// As in `thread_sums`.
        detail: Option<String>,
        /// As in `thread_sums`. No sample is taken inside a timed call.
        cuda_call: Option<String>,
    }

    /// A time that a recording covers and has no evidence for.
    Gap in gaps, superseded by [reason, ts], until end_ts {
        /// Start of the interval, or of the day.
        ts: Timestamp,
        /// End of the interval, or of what is known of it.
        end_ts: Timestamp,
        /// Why.
        reason: String,
    }

    /// Something that happened to the recording itself.
    Event in events, ordered by [ts] {
        /// When it was noticed.
        ts: Timestamp,
        /// What happened.
        kind: String,
        /// The card that it concerns.
        gpu_uuid: Option<String>,
        /// A sentence for people.
        detail: String,
        /// How many things it concerns.
        count: i64,
        /// The run that it concerns.
        run: Option<String>,
        /// The driver's error number, for the kinds `xid` and `xid_standing`.
        xid: Option<i64>,
        /// The MIG slice that it concerns.
        mig_uuid: Option<String>,
    }
}
