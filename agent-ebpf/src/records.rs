//! Map entries and ring-buffer events. Times are nanoseconds on the monotonic clock.

use bytemuck::{Pod, Zeroable};

use crate::{Activity, Call, Cuda, Detail, Layout, State};

pub const WINDOW_NS: u64 = 1_000_000_000;
/// A sum holds nanoseconds below this, and a count of intervals or samples in multiples of it.
pub const ONE_INTERVAL: u64 = 1 << 32;
pub const MAX_THREADS: u32 = 16_384;
/// Processes that one walk of the task iterator can take in.
pub const MAX_WANTED: u32 = 1024;
pub const MAX_SUMS: u32 = 32_768;
pub const SEATS: usize = 16_384;
pub const MAX_SOCKETS: u32 = 8192;
/// The maps that forget their oldest entries, with how many each must hold. The agent sizes them.
pub const FORGETFUL_MAPS: [(&str, u32); 4] = [
    ("EXCHANGES", MAX_SOCKETS),
    ("LATEST_REQUESTS", 256),
    ("OPEN_CALLS", 1024),
    ("LISTENING_PORTS", 512),
];
/// Where the kernel allows it, this map's entries are allocated as they are needed. That can fail in a cgroup at its
/// memory limit: a sum then goes out as a span, but a thread would be lost, so the table of threads is made whole.
pub const SPARSE_MAP: &str = "SUMS";
pub const EVENT_RING_BYTES: u32 = 4 << 20;
pub const MAX_SYSTEM_CALLS: usize = 512;
/// Rust cannot call a kernel function by name. The programs call a helper of this number, which the agent replaces.
pub const CAST_PLACEHOLDER: u32 = 0x0ca5_7000;

/// Everything that depends on the running kernel, fixed when the programs are loaded.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Added to the monotonic clock so that windows begin on UTC seconds.
    pub phase_ns: u64,
    /// Device and inode of the agent's PID namespace.
    pub pid_namespace: [u64; 2],
    /// From a CPU's run queue to its `preempt_count`; 0 where the count is in `thread_info`.
    pub run_queue_to_preempt_count: i64,
    /// Major number of `/dev/nvidia-uvm`, which is assigned at boot; 0 if absent.
    pub uvm_major: u32,
    /// The bits of `preempt_count` that count hardware interrupts and NMIs.
    pub hardirq_mask: u32,
    /// The BTF id of a structure that begins with a 64-bit number; 0 if the kernel cannot cast to it.
    pub word_type: u32,
    /// 1 if the kernel can compare and swap, which on arm64 came with Linux 5.18.
    pub takes_seats: u32,
    pub layout: Layout,
    pub calls: [Call; MAX_SYSTEM_CALLS],
    /// What each system call does to a file.
    pub details: [Detail; MAX_SYSTEM_CALLS],
}

/// A traced thread, keyed by its id in the initial PID namespace.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// Kernel thread id and birth time in one word, so that a reused id is a new thread.
    pub id: u64,
    /// The `id` of its process's first thread.
    pub process: u64,
    /// The `id` of the thread that created it; 0 for the root of a tree.
    pub creator: u64,
    pub born_ns: u64,
    /// When `activity` began.
    pub since_ns: u64,
    pub activity: Activity,
    /// The wait from which it has just been woken; otherwise no wait.
    pub woken_from: Activity,
    pub event_loop: EventLoop,
    pub probed: Probed,
    pub last_search: Search,
    /// Kernel address of the file that it last used through io_uring, or 0.
    pub ring_file: u64,
    /// Its stack pointer when it last blocked or was sampled.
    pub stack_pointer: u64,
    /// When it last asked after one child, and that child's kernel thread id.
    pub asked_ns: u64,
    pub asked_tid: u64,
    /// The instruction that last faulted on a file, and that file's device.
    pub fault_ip: u64,
    pub fault_device: u32,
    /// Depth of the agent's PID namespace.
    pub pid_level: u16,
    /// 1 if it was woken before it had left the CPU.
    pub woken_early: u16,
}

impl Thread {
    /// Linux never assigns an id of 2^22 or more.
    const TID_BITS: u32 = 22;

    pub const BLANK: Self = bytemuck::zeroed();

    pub const fn id_of(tid: u32, born_ns: u64) -> u64 {
        ((born_ns >> 10) << Self::TID_BITS) | tid as u64
    }

    pub const fn tid_of(id: u64) -> u32 {
        (id & ((1 << Self::TID_BITS) - 1)) as u32
    }
}

/// What a thread that waits in epoll is waiting for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EventLoop {
    /// Kernel address of the `eventpoll` that it waits on now, or 0.
    pub epoll: u64,
    /// When it got a CPU after its last such wait; 0 if it has had none.
    pub resumed_ns: u64,
    /// The last `resumed_ns` that real work followed.
    pub worked_ns: u64,
    /// What ended its last wait.
    pub last_event: Activity,
    /// The last event that led to real work.
    pub awaited: Activity,
    /// 1 from the end of a wait until the thread has a CPU.
    pub is_resuming: u32,
    /// 1 if it has woken another thread since.
    pub has_woken: u32,
}

/// What the probes on `libcuda` know about a thread.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Probed {
    /// When it entered `call`.
    pub entered_ns: u64,
    /// When it last returned from waiting for the GPU.
    pub synced_ns: u64,
    /// By how much other states have lately outweighed `step_state`.
    pub other_ns: u64,
    /// Numbers its stretches of mostly one state since `synced_ns`, from 1; 0 if that is long ago, or never was.
    pub step: u8,
    pub step_state: State,
    pub call: Cuda,
    pub padding: [u8; 5],
}

/// The latest searches of a thread's stack for `libcuda`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Search {
    /// Newest first: the digest of a wait's site, with what was found in its lowest byte.
    pub sites: [u64; 4],
    /// When the oldest of them was made.
    pub at_ns: u64,
}

impl Search {
    /// A thread that blocks again within this time, at the same site, has the same caller.
    pub const HOLDS_NS: u64 = 2_000_000;
    const FOUND: u64 = 0xff;

    /// What `search` found for this site a moment ago, or finds now.
    #[inline(always)]
    pub fn recall_or(
        &mut self,
        site: [u64; 3],
        now_ns: u64,
        search: impl FnOnce() -> Cuda,
    ) -> Cuda {
        let digest = digest(site) | Self::FOUND;
        if now_ns > self.at_ns + Self::HOLDS_NS {
            (self.sites, self.at_ns) = ([0; _], now_ns);
        }
        if let Some(known) = self.sites.iter().find(|known| *known | Self::FOUND == digest) {
            return bytemuck::cast(*known as u8);
        }
        let (found, [first, second, third, _]) = (search(), self.sites);
        let latest = digest & !Self::FOUND | u64::from(bytemuck::cast::<_, u8>(found));
        self.sites = [latest, first, second, third];
        found
    }
}

/// Address ranges in a process, which the agent finds in its memory map. Keyed by process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Landmarks {
    /// Start and length of `libcuda`'s code.
    pub cuda: [u64; 2],
    /// Start and length of CPython's `_PyRuntime`.
    pub python_runtime: [u64; 2],
    /// The same for the code of libc, libpthread and the vDSO.
    pub system: [[u64; 2]; 3],
    /// The same for the code of the program and of libpython.
    pub program: [[u64; 2]; 2],
}

/// Key of the time, or the samples, of one activity of one thread in one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct SumKey {
    pub thread: u64,
    pub window: u64,
    pub activity: Activity,
}

impl SumKey {
    /// Stands for the key in the kernel's table, which hashes and compares 8 bytes far sooner than 48.
    /// Keys that differ in one word never share it; two others do by a chance of 1 in 2^64.
    #[inline(always)]
    pub fn digest(&self) -> u64 {
        digest::<6>(bytemuck::cast(*self))
    }
}

#[inline(always)]
fn digest<const N: usize>(words: [u64; N]) -> u64 {
    words.into_iter().fold(0, |digest, word| {
        let product = (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let product = (product ^ (product >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        product ^ (product >> 32)
    })
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sum {
    pub key: SumKey,
    pub amount: u64,
}

/// A place for one sum. A program takes it by setting the digest, and the agent frees it by setting that to 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Seat {
    pub digest: u64,
    pub sum: Sum,
}

impl Seat {
    #[inline(always)]
    pub fn of(digest: u64) -> usize {
        digest as usize % SEATS
    }
}

/// An interval that crossed a window, or found the table of sums full.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub thread: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub activity: Activity,
}

/// A change in a thread's life. In the ring, its size tells it from a [`Span`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Life {
    pub thread: u64,
    pub process: u64,
    pub creator: u64,
    pub born_ns: u64,
    pub at_ns: u64,
    pub name: [u8; 16],
    /// Thread and process id in the agent's PID namespace.
    pub tid: u32,
    pub pid: u32,
    /// Process id in the initial PID namespace.
    pub host_pid: u32,
    pub change: u32,
}

impl Life {
    pub const BORN: u32 = 0;
    pub const RENAMED: u32 = 1;
    pub const EXECUTED: u32 = 2;
    pub const EXITED: u32 = 3;
    /// It was running already, and is traced from `at_ns` on. May come for a known thread too.
    pub const FOUND: u32 = 4;
    /// The OOM killer ended its process. [`Self::EXITED`] follows.
    pub const OUT_OF_MEMORY: u32 = 5;
}

/// A step in an exchange on a TCP socket. Its size, too, tells it from the other events.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Traffic {
    /// Kernel address of the socket.
    pub socket: u64,
    /// For a call, the socket of the request that it serves.
    pub request: u64,
    /// The thread that began the exchange.
    pub thread: u64,
    pub at_ns: u64,
    /// For [`Self::WENT_ON`], when the last part of the answer passed.
    pub since_ns: u64,
    /// As [`Activity::resource`] and [`Activity::port`].
    pub address: [u32; 4],
    pub port: u32,
    pub change: u32,
}

impl Traffic {
    pub const LISTENED: u32 = 0;
    /// To a port of this host that a traced thread listens on.
    pub const CONNECTED: u32 = 1;
    /// A request was read, or a call was made.
    pub const BEGAN: u32 = 2;
    /// The answer's first part passed.
    pub const ANSWERED: u32 = 3;
    /// A further part of the answer passed.
    pub const WENT_ON: u32 = 4;
    /// With no answer.
    pub const CLOSED: u32 = 5;
}

const _: () = {
    let [span, life, traffic] = [size_of::<Span>(), size_of::<Life>(), size_of::<Traffic>()];
    assert!(span != life && span != traffic && life != traffic);
};

/// Slots of the `LOSSES` map.
pub mod loss {
    /// Threads that were not traced because the table was full.
    pub const THREADS: u32 = 0;
    /// Events and samples that found no room.
    pub const EVENTS: u32 = 1;
    pub const SLOTS: u32 = 2;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_sites_are_remembered_for_a_moment() {
        let mut search = Search::zeroed();
        let mut ask = |site, now_ns, found| search.recall_or([7, site, 0], now_ns, || found);
        let now_ns = 5 * Search::HOLDS_NS;
        let first = [Cuda::CALLER, Cuda::OUTSIDE, Cuda::ON_STACK, Cuda::CALLER];
        (0..).zip(first).for_each(|(site, found)| assert_eq!(ask(site, now_ns, found), found));
        assert_eq!([0, 1, 2, 3].map(|site| ask(site, now_ns + 9, Cuda::SYNC)), first);
        assert_eq!([4, 0].map(|site| ask(site, now_ns + 9, Cuda::SYNC)), [Cuda::SYNC; 2]);
        assert_eq!(ask(3, now_ns + Search::HOLDS_NS + 1, Cuda::OUTSIDE), Cuda::OUTSIDE);
    }
}
