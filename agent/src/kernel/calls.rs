//! How each system call of this architecture blocks.

use libc::*;
use whyidle_agent_ebpf::{Call, Detail, MAX_SYSTEM_CALLS};

#[rustfmt::skip]
const EVERYWHERE: &[(Call, &[c_long])] = &[
    (Call::DESCRIPTOR, &[
        SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_readahead,
        SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2,
        SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
        SYS_connect, SYS_accept, SYS_accept4, SYS_shutdown, SYS_ioctl,
        SYS_fsync, SYS_fdatasync, SYS_syncfs, SYS_fallocate, SYS_ftruncate,
        SYS_fstat, SYS_getdents64, SYS_splice, SYS_copy_file_range,
    ]),
    (Call::PATH, &[
        SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat,
        SYS_faccessat2, SYS_readlinkat, SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_linkat,
        SYS_truncate, SYS_sync, SYS_msync,
        // Linux AIO works on files alone.
        SYS_io_submit, SYS_io_getevents,
    ]),
    (Call::POLL, &[SYS_ppoll]),
    (Call::SELECT, &[SYS_pselect6]),
    (Call::EPOLL, &[SYS_epoll_pwait, SYS_epoll_pwait2]),
    (Call::FUTEX, &[SYS_futex]),
    (Call::SLEEP, &[SYS_nanosleep, SYS_clock_nanosleep]),
    // A clone blocks when it is a vfork, until the child calls exec.
    (Call::CHILD, &[SYS_wait4, SYS_waitid, SYS_clone, SYS_clone3]),
    (Call::SIGNAL, &[SYS_rt_sigsuspend, SYS_rt_sigtimedwait]),
    (Call::FILE_LOCK, &[SYS_flock, SYS_fcntl]),
    (Call::ASYNC_IO, &[SYS_io_uring_enter]),
    (Call::YIELD, &[SYS_sched_yield]),
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const HERE_ONLY: &[(Call, &[c_long])] = &[
    (Call::DESCRIPTOR, &[SYS_sendfile, SYS_sync_file_range, SYS_fadvise64, SYS_getdents]),
    (Call::PATH, &[
        SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_mkdir, SYS_rmdir,
        SYS_unlink, SYS_rename, SYS_renameat, SYS_link,
    ]),
    (Call::POLL, &[SYS_poll]),
    (Call::SELECT, &[SYS_select]),
    (Call::EPOLL, &[SYS_epoll_wait]),
    (Call::CHILD, &[SYS_vfork]),
    (Call::SIGNAL, &[SYS_pause]),
];

#[cfg(not(target_arch = "x86_64"))]
const HERE_ONLY: &[(Call, &[c_long])] = &[];

#[rustfmt::skip]
const FILE_WORK: &[(Detail, &[c_long])] = &[
    (Detail::READ, &[SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_readahead]),
    (Detail::WRITE, &[SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_fallocate]),
    (Detail::SYNC, &[SYS_fsync, SYS_fdatasync, SYS_syncfs, SYS_sync, SYS_msync]),
    (Detail::LOOKUP, &[
        SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_fstat, SYS_faccessat, SYS_faccessat2,
        SYS_readlinkat, SYS_getdents64,
    ]),
];

pub fn classes() -> [Call; MAX_SYSTEM_CALLS] {
    table(Call::OTHER, &[EVERYWHERE, HERE_ONLY].concat())
}

pub fn details() -> [Detail; MAX_SYSTEM_CALLS] {
    table(Detail::NONE, FILE_WORK)
}

fn table<T: Copy>(otherwise: T, groups: &[(T, &[c_long])]) -> [T; MAX_SYSTEM_CALLS] {
    let mut table = [otherwise; MAX_SYSTEM_CALLS];
    for (value, numbers) in groups {
        for number in *numbers {
            table[*number as usize] = *value;
        }
    }
    table
}
