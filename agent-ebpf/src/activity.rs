//! What a thread is doing, as the kernel can see it.

use bytemuck::{Pod, Zeroable};

/// Declares a one-byte code that is safe to read from a map, with the name it is stored under.
macro_rules! code {
    ($(#[$doc:meta])* $type:ident { $($(#[$item_doc:meta])* $item:ident = $value:literal, $name:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $type(u8);

        impl $type {
            $($(#[$item_doc])* pub const $item: Self = Self($value);)*

            pub fn name(self) -> &'static str {
                match self.0 {
                    $($value => $name,)*
                    _ => "other",
                }
            }
        }
    };
}

code! {
    /// On a CPU, waiting for one, or what the thread is blocked on.
    State {
        /// Blocked in the kernel on something that has no class of its own.
        KERNEL = 0, "kernel";
        RUNNING = 1, "running";
        RUNNABLE = 2, "runnable";
        /// Runnable, but its cgroup has used up its CPU quota.
        THROTTLED = 3, "throttled";
        TIMER = 4, "timer";
        FUTEX = 5, "futex";
        /// A futex inside CPython's `_PyRuntime`.
        GIL = 6, "gil";
        /// A pipe, FIFO or eventfd.
        PIPE = 7, "pipe";
        UNIX_SOCKET = 8, "unix_socket";
        CHILD = 9, "child";
        SIGNAL = 10, "signal";
        /// An IP socket that this side opened.
        OUTBOUND = 11, "outbound_socket";
        /// A listening IP socket, or one accepted from it.
        INBOUND = 12, "inbound_socket";
        FILE = 13, "file";
        FILE_LOCK = 14, "file_lock";
        /// Completions of Linux AIO or io_uring.
        ASYNC_IO = 15, "async_io";
        TERMINAL = 16, "terminal";
        GPU_DEVICE = 17, "gpu_device";
        /// An epoll wait that no descriptor ended.
        EPOLL = 18, "epoll";
        /// Reclaim, compaction or swap.
        MEMORY = 19, "memory";
        STOPPED = 20, "stopped";
        /// In `sched_yield`. Only CPU samples have this state.
        YIELD = 21, "yield";
        /// Asleep right after asking whether a child, which still runs, has ended.
        CHILD_POLL = 22, "child_poll";
    }
}

code! {
    /// What ended a wait.
    EndedBy {
        /// The wait is still open, its end was not seen, or this is no wait.
        UNSEEN = 0, "unseen";
        /// The traced thread in [`Activity::waker`].
        THREAD = 1, "thread";
        /// A thread of a process that is not traced.
        OUTSIDER = 2, "outsider";
        /// A hardware interrupt. For a lock or a pipe, that is its time-out.
        INTERRUPT = 3, "interrupt";
        /// A soft interrupt or a kernel thread.
        KERNEL = 4, "kernel";
        SIGNAL = 5, "signal";
    }
}

code! {
    /// How a system call blocks. The agent maps each call's number to one of these.
    Call {
        OTHER = 0, "other";
        /// Blocks on the descriptor in its first argument.
        DESCRIPTOR = 1, "descriptor";
        /// Looks up a path, or works on whole file systems.
        PATH = 2, "path";
        POLL = 3, "poll";
        SELECT = 4, "select";
        EPOLL = 5, "epoll";
        FUTEX = 6, "futex";
        SLEEP = 7, "sleep";
        CHILD = 8, "child";
        SIGNAL = 9, "signal";
        FILE_LOCK = 10, "file_lock";
        ASYNC_IO = 11, "async_io";
        YIELD = 12, "yield";
    }
}

/// One kind of thing that a thread spent time on. Equal activities are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Activity {
    /// The [`Thread::id`](crate::Thread::id) that ended the wait or is waited for, or 0.
    pub waker: u64,
    /// By state: an IPv6 or IPv4-mapped address in network order; `[device, mount id]` of a file;
    /// `[token]` of a futex or pipe; `[system call + 1]` of a wait in the kernel. Zero if unknown.
    pub resource: [u32; 4],
    /// The peer's port of an outbound socket, the local port of an inbound one.
    pub port: u16,
    pub state: State,
    pub ended_by: EndedBy,
    /// 1 if the thread's stack had an address inside `libcuda`.
    pub in_cuda: u8,
    /// 1 for a CPU sample, which has no duration.
    pub sampled: u8,
    pub padding: [u8; 2],
}

impl Activity {
    pub const fn of(state: State) -> Self {
        Self {
            waker: 0,
            resource: [0; 4],
            port: 0,
            state,
            ended_by: EndedBy::UNSEEN,
            in_cuda: 0,
            sampled: 0,
            padding: [0; 2],
        }
    }

    pub fn is_wait(&self) -> bool {
        !matches!(self.state, State::RUNNING | State::RUNNABLE | State::THROTTLED)
    }
}
