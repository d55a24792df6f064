//! How each system call blocks, and the same from the name of the kernel function that waits.

use libc::*;
use whyidle_agent_ebpf::State;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blocks {
    /// On the descriptor in its first argument; with the `detail` that it has for a file.
    Descriptor(&'static str),
    /// On some file system; with its `detail`.
    Storage(&'static str),
    Poll(Timeout),
    Select(Timeout),
    Epoll(Timeout),
    Futex,
    /// For the child whose id is in this argument, if that is positive.
    Child(usize),
    Plain(State),
    Unknown,
}

/// The argument that holds a call's time-out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timeout {
    Milliseconds(usize),
    /// A pointer to seconds and a count of units, each of so many nanoseconds.
    Pointer(usize, u64),
}

#[rustfmt::skip]
const EVERYWHERE: &[(Blocks, &[c_long])] = &[
    (Blocks::Descriptor("read"), &[
        SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_readahead, SYS_recvfrom,
        SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4, SYS_ioctl, SYS_splice, SYS_copy_file_range,
    ]),
    (Blocks::Descriptor("write"), &[
        SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg,
        SYS_sendmmsg, SYS_connect, SYS_shutdown, SYS_fallocate, SYS_ftruncate,
    ]),
    (Blocks::Descriptor("sync"), &[SYS_fsync, SYS_fdatasync, SYS_syncfs]),
    (Blocks::Descriptor("lookup"), &[SYS_fstat, SYS_getdents64]),
    (Blocks::Storage("lookup"), &[
        SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat,
        SYS_faccessat2, SYS_readlinkat, SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat,
        SYS_truncate,
    ]),
    (Blocks::Storage("sync"), &[SYS_sync, SYS_msync]),
    (Blocks::Poll(Timeout::Pointer(2, 1)), &[SYS_ppoll]),
    (Blocks::Select(Timeout::Pointer(4, 1)), &[SYS_pselect6]),
    (Blocks::Epoll(Timeout::Milliseconds(3)), &[SYS_epoll_pwait]),
    (Blocks::Epoll(Timeout::Pointer(3, 1)), &[SYS_epoll_pwait2]),
    (Blocks::Futex, &[SYS_futex]),
    (Blocks::Child(0), &[SYS_wait4]),
    (Blocks::Child(1), &[SYS_waitid]),
    // A clone blocks when it is a vfork, until the child calls exec.
    (Blocks::Plain(State::CHILD), &[SYS_clone, SYS_clone3]),
    (Blocks::Plain(State::TIMER), &[SYS_nanosleep, SYS_clock_nanosleep]),
    (Blocks::Plain(State::SIGNAL), &[SYS_rt_sigsuspend, SYS_rt_sigtimedwait]),
    (Blocks::Plain(State::FILE_LOCK), &[SYS_flock, SYS_fcntl]),
    (Blocks::Plain(State::ASYNC_IO), &[SYS_io_submit, SYS_io_getevents, SYS_io_uring_enter]),
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const HERE_ONLY: &[(Blocks, &[c_long])] = &[
    (Blocks::Descriptor("read"), &[SYS_fadvise64]),
    (Blocks::Descriptor("write"), &[SYS_sendfile]),
    (Blocks::Descriptor("sync"), &[SYS_sync_file_range]),
    (Blocks::Storage("lookup"), &[
        SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir,
        SYS_unlink, SYS_rename, SYS_renameat, SYS_link, SYS_getdents,
    ]),
    (Blocks::Poll(Timeout::Milliseconds(2)), &[SYS_poll]),
    (Blocks::Select(Timeout::Pointer(4, 1000)), &[SYS_select]),
    (Blocks::Epoll(Timeout::Milliseconds(3)), &[SYS_epoll_wait]),
    (Blocks::Plain(State::CHILD), &[SYS_vfork]),
    (Blocks::Plain(State::SIGNAL), &[SYS_pause]),
];

#[cfg(not(target_arch = "x86_64"))]
const HERE_ONLY: &[(Blocks, &[c_long])] = &[];

pub fn by_number(number: i64) -> Blocks {
    let found = EVERYWHERE.iter().chain(HERE_ONLY).find(|(_, numbers)| numbers.contains(&number));
    found.map_or(Blocks::Unknown, |(blocks, _)| *blocks)
}

/// Parts of names, since compilers add suffixes and releases rename. The first match wins.
#[rustfmt::skip]
const CHANNELS: &[(State, &[&str])] = &[
    (State::FUTEX, &["futex"]),
    (State::TIMER, &["nanosleep"]),
    (State::PIPE, &["pipe_", "eventfd"]),
    (State::UNIX_SOCKET, &["unix_"]),
    (State::INBOUND, &["inet_csk_accept"]),
    (State::OUTBOUND, &["sk_wait", "sk_stream", "tcp_", "inet_", "wait_woken"]),
    (State::EPOLL, &["ep_poll", "epoll", "poll_schedule", "sys_poll", "do_select"]),
    (State::CHILD, &["do_wait", "kernel_clone", "vfork"]),
    (State::SIGNAL, &["sigsuspend", "sigtimedwait", "pause"]),
    (State::FILE_LOCK, &["locks_", "flock", "setlk"]),
    (State::ASYNC_IO, &["io_cqring", "io_uring", "read_events"]),
    (State::MEMORY, &["swap", "reclaim", "shrink_", "over_high", "compact"]),
    (State::GPU_DEVICE, &["nvidia", "uvm_", "os_acquire", "os_wait"]),
    (State::FILE, &["folio_wait", "on_page", "request_wait_answer", "fuse_", "rpc_wait", "nfs"]),
];

/// The state that `wchan` stands for.
pub fn by_channel(channel: &str) -> Option<State> {
    let matches = |parts: &[&str]| parts.iter().any(|part| channel.contains(part));
    CHANNELS.iter().find(|(_, parts)| matches(parts)).map(|(state, _)| *state)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_known_under_its_old_and_new_names() {
        for (channel, state) in [
            ("futex_wait_queue_me", Some(State::FUTEX)),
            ("futex_do_wait", Some(State::FUTEX)),
            ("anon_pipe_read", Some(State::PIPE)),
            ("poll_schedule_timeout.constprop.0", Some(State::EPOLL)),
            ("inet_csk_accept", Some(State::INBOUND)),
            ("0", None),
        ] {
            assert_eq!(by_channel(channel), state, "{channel}");
        }
    }
}
