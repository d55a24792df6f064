//! Which end of which TCP connection a socket is.

use std::collections::HashMap;
use std::net::SocketAddr;

use nix::time::ClockId;

use super::files;
use super::parse::{self, TcpSocket};
use crate::clock::{self, SECOND_NS};

/// Listing sockets walks the kernel's whole hash table, so it gets one part in this many of a core.
const PAUSE_PER_COST: u64 = 100;
/// Unused allowance is kept this long, so that a job's first connections are all looked up.
const SAVED_NS: u64 = SECOND_NS;
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tcp {
    Listening {
        port: u16,
    },
    /// `client` is the inode of the other end, if that is on this host.
    Accepted {
        port: u16,
        client: Option<u64>,
    },
    /// `server` is the inode of the socket that it connected to, if that is on this host.
    Outbound {
        peer: SocketAddr,
        server: Option<u64>,
    },
}

#[derive(Default)]
pub struct Sockets {
    by_inode: HashMap<u64, Tcp>,
    due_ns: u64,
}

impl Sockets {
    /// `None` if the socket is new and the table was read too recently. `table` is `tcp` or `tcp6`.
    pub fn find(&mut self, pid: i32, table: &str, inode: u64) -> Option<Tcp> {
        if !self.by_inode.contains_key(&inode) && self.due_ns <= clock::now_ns() {
            if self.by_inode.len() > MAX_REMEMBERED {
                self.by_inode.clear();
            }
            let before_ns = clock::read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID);
            let text = files::text(&format!("/proc/{pid}/net/{table}"));
            for (inode, end) in ends(&parse::tcp_sockets(&text).collect::<Vec<_>>()) {
                // An accepted socket stays one after its listener has closed.
                self.by_inode.entry(inode).or_insert(end);
            }
            let cost_ns = clock::read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID) - before_ns;
            let earliest_ns = clock::now_ns().saturating_sub(SAVED_NS);
            self.due_ns = self.due_ns.max(earliest_ns) + cost_ns * PAUSE_PER_COST;
        }
        self.by_inode.get(&inode).copied()
    }
}

fn ends(table: &[TcpSocket]) -> Vec<(u64, Tcp)> {
    let listeners = table.iter().filter(|socket| socket.listens);
    let listeners: HashMap<_, _> = listeners.map(|s| (s.local.port(), s.inode)).collect();
    let by_ends: HashMap<_, _> = table.iter().map(|s| ((s.local, s.peer), s.inode)).collect();
    let end = |&TcpSocket { local, peer, listens, .. }: &TcpSocket| {
        let port = local.port();
        if listens {
            Tcp::Listening { port }
        } else if listeners.contains_key(&port) {
            Tcp::Accepted { port, client: by_ends.get(&(peer, local)).copied() }
        } else {
            let is_here = peer.ip().is_loopback() || peer.ip() == local.ip();
            Tcp::Outbound { peer, server: listeners.get(&peer.port()).copied().filter(|_| is_here) }
        }
    };
    table.iter().map(|socket| (socket.inode, end(socket))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_a_local_connection_find_each_other() {
        let socket = |inode, local: &str, peer: &str| TcpSocket {
            inode,
            local: local.parse().unwrap(),
            peer: peer.parse().unwrap(),
            listens: inode == 1,
        };
        let table = [
            socket(1, "0.0.0.0:80", "0.0.0.0:0"),
            socket(2, "127.0.0.1:80", "127.0.0.1:5000"),
            socket(3, "127.0.0.1:5000", "127.0.0.1:80"),
            socket(4, "10.0.0.1:5001", "10.0.0.2:80"),
        ];
        let expected = [
            (1, Tcp::Listening { port: 80 }),
            (2, Tcp::Accepted { port: 80, client: Some(3) }),
            (3, Tcp::Outbound { peer: table[2].peer, server: Some(1) }),
            (4, Tcp::Outbound { peer: table[3].peer, server: None }),
        ];
        assert_eq!(ends(&table), expected);
    }
}
