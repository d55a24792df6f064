//! Which process is at the other end of a loopback connection, by the kernel's tables.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

use crate::proc::{files, parse};

const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// `nlmsghdr`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `inet_diag_sockid`, in network byte order.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Ends {
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// With `inet_diag_req_v2`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Question {
    header: Header,
    family_and_protocol: [u8; 4],
    states: u32,
    ends: Ends,
}

/// With `inet_diag_msg`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Reply {
    header: Header,
    state: [u8; 4],
    ends: Ends,
    timer_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

/// The pid that holds the socket at `peer`. Those in `likely` are tried first.
pub fn holder(peer: SocketAddr, own: SocketAddr, likely: impl Iterator<Item = i32>) -> Option<i32> {
    let (inode, uid) = ask_kernel(peer, own).or_else(|| Some((read_tables(peer, own)?, None)))?;
    let target = format!("socket:[{inode}]");
    let holds = |pid: &i32| {
        let link = |number| fs::read_link(format!("/proc/{pid}/fd/{number}"));
        let mut numbers = files::numbers_in(&format!("/proc/{pid}/fd"));
        numbers.any(|number| link(number).is_ok_and(|link| link.as_os_str() == target.as_str()))
    };
    likely.into_iter().find(holds).or_else(|| {
        let is_owner =
            |pid| fs::metadata(format!("/proc/{pid}")).is_ok_and(|found| Some(found.uid()) == uid);
        let mut pids: Vec<_> = files::numbers_in("/proc").collect();
        // The socket's user first, and the newest of those.
        pids.sort_by_cached_key(|pid| (!is_owner(*pid), -pid));
        pids.into_iter().find(holds)
    })
}

/// The socket's inode and user, from one look-up in the kernel's hash table.
fn ask_kernel(peer: SocketAddr, own: SocketAddr) -> Option<(u64, Option<u32>)> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let ports = [peer, own].map(|end| end.port().to_be_bytes());
    let family = if peer.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (length, flags) = (size_of::<Question>() as u32, libc::NLM_F_REQUEST as u16);
    let question = Question {
        header: Header { length, kind: SOCK_DIAG_BY_FAMILY, flags, ..Header::default() },
        family_and_protocol: [family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        states: u32::MAX,
        ends: Ends {
            ports,
            addresses: [peer, own].map(octets),
            interface: 0,
            cookie: [u32::MAX; 2],
        },
    };
    let (kind, protocol) = (SockType::Datagram, SockProtocol::NetlinkSockDiag);
    let netlink = socket(AddressFamily::Netlink, kind, SockFlag::SOCK_CLOEXEC, protocol).ok()?;
    send(netlink.as_raw_fd(), bytemuck::bytes_of(&question), MsgFlags::empty()).ok()?;
    let mut reply = Reply::default();
    recv(netlink.as_raw_fd(), bytemuck::bytes_of_mut(&mut reply), MsgFlags::MSG_DONTWAIT).ok()?;
    // Where there is no such connection, the kernel answers with whoever listens on that port.
    let is_found = reply.header.kind == SOCK_DIAG_BY_FAMILY && reply.ends.ports == ports;
    (is_found && reply.inode != 0).then_some((reply.inode.into(), Some(reply.uid)))
}

/// For a kernel without `tcp_diag`. It walks the whole table.
fn read_tables(peer: SocketAddr, own: SocketAddr) -> Option<u64> {
    ["tcp", "tcp6"].into_iter().find_map(|table| {
        let text = files::text(&format!("/proc/self/net/{table}"));
        let mut sockets = parse::tcp_sockets(&text);
        sockets.find(|socket| (socket.local, socket.peer) == (peer, own)).map(|socket| socket.inode)
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn both_tables_name_the_callers_socket_and_not_the_servers() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let client = TcpStream::connect(own).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        let inode = fs::metadata(format!("/proc/self/fd/{}", client.as_raw_fd())).unwrap().ino();
        assert_eq!(read_tables(peer, own), Some(inode));
        match ask_kernel(peer, own) {
            Some((found, _)) => assert_eq!(found, inode),
            None => whyidle_testkit::skip("needs a kernel with tcp_diag"),
        }
        let pid = std::process::id() as i32;
        assert_eq!(holder(peer, own, [pid].into_iter()), Some(pid));
        assert_eq!(ask_kernel(own, "127.0.0.1:1".parse().unwrap()), None);
    }
}
