//! What an open file is: a socket and its peer, a pipe, a device, or a file on some mount.

use whyidle_agent_ebpf::{ABSENT, Activity, State, token};

use crate::kernel::{Task, follow, load, read};
use crate::maps::{at, setting};

const TYPE_MASK: u16 = 0o170_000;
const FIFO: u16 = 0o010_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
const SOCKET: u16 = 0o140_000;

const ANON_INODE_MAGIC: u64 = 0x0904_1934;
const PIDFS_MAGIC: u64 = 0x5049_4446;
const TMPFS_MAGIC: u64 = 0x0102_1994;
const RAMFS_MAGIC: u64 = 0x8584_58f6;
const PROC_MAGIC: u64 = 0x9fa0;
const SYSFS_MAGIC: u64 = 0x6265_6572;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

const NVIDIA_MAJOR: u32 = 195;
const MINOR_BITS: u32 = 20;

/// The `struct file` behind a descriptor, or 0.
#[inline(always)]
pub fn file_of(task: Task, descriptor: u32) -> u64 {
    let Some(files) = follow(task.0, at!(task_files)) else { return 0 };
    let Some(table) = follow(files, at!(files_table)) else { return 0 };
    if descriptor >= load(table, at!(table_size)) {
        return 0;
    }
    read(read::<u64>(table, at!(table_files)) + 8 * u64::from(descriptor), 0)
}

/// Sets the state and resource of a wait on `file`. Leaves `wait` alone if it has no class.
#[inline(never)]
pub fn describe(file: u64, wait: &mut Activity) {
    let inode: u64 = read(file, at!(file_inode));
    if inode == 0 {
        return;
    }
    match read::<u16>(inode, at!(inode_mode)) & TYPE_MASK {
        SOCKET => describe_socket(read(read(file, at!(file_private)), at!(socket_sock)), wait),
        FIFO => {
            wait.state = State::PIPE;
            wait.resource[0] = token(read(inode, at!(inode_number)));
        }
        CHARACTER_DEVICE => match read::<u32>(inode, at!(inode_device)) >> MINOR_BITS {
            4 | 5 | 136..=143 => wait.state = State::TERMINAL,
            major if major == NVIDIA_MAJOR || major == setting!(uvm_major) => {
                wait.state = State::GPU_DEVICE;
            }
            _ => {}
        },
        _ => match read::<u64>(read(inode, at!(inode_super)), at!(super_magic)) {
            ANON_INODE_MAGIC => describe_anonymous(file, wait),
            PIDFS_MAGIC => wait.state = State::CHILD,
            magic if is_in_memory(magic) => {}
            _ => {
                wait.state = State::FILE;
                name_mount(read(file, at!(file_mount)), wait);
            }
        },
    }
}

/// Memory with a file's interface is not storage. A DataLoader passes every batch through tmpfs.
#[inline(always)]
pub fn is_in_memory(magic: u64) -> bool {
    matches!(magic, TMPFS_MAGIC | RAMFS_MAGIC | PROC_MAGIC | SYSFS_MAGIC)
}

/// Sets the resource to the device and id of a `vfsmount`.
#[inline(always)]
pub fn name_mount(mount: u64, wait: &mut Activity) {
    if mount != 0 {
        wait.resource[0] = read(read(mount, at!(mount_super)), at!(super_device));
        wait.resource[1] = read(mount - u64::from(at!(mount_inner)), at!(mount_id));
    }
}

#[inline(always)]
pub fn describe_socket(sock: u64, wait: &mut Activity) {
    let family: u16 = read(sock, at!(sock_family));
    if family == AF_UNIX {
        wait.state = State::UNIX_SOCKET;
    } else if family != AF_INET && family != AF_INET6 {
        // Netlink and the like.
    } else if read::<u32>(sock, at!(sock_backlog)) != 0 {
        // An accepted socket inherits its listener's backlog.
        wait.state = State::INBOUND;
        wait.port = read(sock, at!(sock_local_port));
    } else {
        wait.state = State::OUTBOUND;
        wait.port = u16::from_be(read(sock, at!(sock_peer_port)));
        if family == AF_INET {
            wait.resource = [0, 0, 0xffff_u32.to_be(), read(sock, at!(sock_peer_v4))];
        } else if at!(sock_peer_v6) != ABSENT {
            wait.resource = read(sock, at!(sock_peer_v6));
        }
    }
}

/// Anonymous files share one inode, and differ only by name.
#[inline(always)]
fn describe_anonymous(file: u64, wait: &mut Activity) {
    const EVENTFD: u64 = u64::from_ne_bytes(*b"[eventfd");
    const EVENTPOLL: u64 = u64::from_ne_bytes(*b"[eventpo");
    const TIMERFD: u64 = u64::from_ne_bytes(*b"[timerfd");
    const SIGNALFD: u64 = u64::from_ne_bytes(*b"[signalf");
    const PIDFD: u64 = u64::from_ne_bytes(*b"[pidfd]\0");
    const IO_URING: u64 = u64::from_ne_bytes(*b"[io_urin");
    let name: u64 = read(read(file, at!(file_dentry)), at!(dentry_name));
    wait.state = match read(name, 0) {
        EVENTFD => State::PIPE,
        EVENTPOLL => State::EPOLL,
        TIMERFD => State::TIMER,
        SIGNALFD => State::SIGNAL,
        PIDFD => State::CHILD,
        IO_URING => State::ASYNC_IO,
        _ => return,
    };
}
