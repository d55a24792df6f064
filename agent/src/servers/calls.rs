//! Finds who listens where the recorded command has called. Nothing is ever sent there.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use super::listener::{Listener, addresses};
use crate::clock::SECOND_NS;
use crate::patience::{self, Later};

/// A peer is looked up no more often.
const AGAIN_AFTER_NS: u64 = 30 * SECOND_NS;
/// A crawler has thousands of peers.
const MAX_PEERS: usize = 4096;
const MAX_SEARCHES: usize = 16;

#[derive(Default)]
pub struct Calls {
    wanted: BTreeSet<SocketAddr>,
    searched_ns: HashMap<SocketAddr, u64>,
    search: Option<Later<Vec<(SocketAddr, Listener)>>>,
}

impl Calls {
    pub fn note(&mut self, peers: impl Iterator<Item = SocketAddr>, now_ns: u64) {
        self.searched_ns.retain(|_, at_ns| now_ns < *at_ns + AGAIN_AFTER_NS);
        for peer in peers.filter(|peer| !self.searched_ns.contains_key(peer)) {
            let room = if peer.ip().is_loopback() { 2 * MAX_PEERS } else { MAX_PEERS };
            if self.wanted.len() < room {
                self.wanted.insert(peer);
            }
        }
    }

    /// What has been found by now, or within `patience`. `holders` are the pids outside the
    /// command that have a GPU: without any, no peer can be a model server yet.
    pub fn found(
        &mut self,
        holders: Vec<i32>,
        now_ns: u64,
        patience: Duration,
    ) -> Vec<(SocketAddr, Listener)> {
        let mut found = self.take_finished();
        let is_free = self.search.is_none() || !patience.is_zero();
        if is_free && !self.wanted.is_empty() && !holders.is_empty() {
            let peers = std::mem::take(&mut self.wanted);
            self.searched_ns.extend(peers.iter().map(|peer| (*peer, now_ns)));
            let earlier = self.search.take();
            let work = move || {
                let earlier = earlier.map(|earlier| earlier.wait().clone());
                [earlier.unwrap_or_default(), search(peers, holders)].concat()
            };
            self.search = Some(patience::attempt(patience, work));
        } else if let Some(earlier) = self.search.clone().filter(|_| !patience.is_zero()) {
            patience::within(patience, move || _ = earlier.wait());
        }
        found.extend(self.take_finished());
        found
    }

    fn take_finished(&mut self) -> Vec<(SocketAddr, Listener)> {
        let finished = self.search.take_if(|search| search.get().is_some());
        finished.and_then(|search| search.get().cloned()).unwrap_or_default()
    }
}

fn search(peers: BTreeSet<SocketAddr>, holders: Vec<i32>) -> Vec<(SocketAddr, Listener)> {
    let pids = holders.into_iter().chain([std::process::id() as i32]);
    let near: BTreeSet<_> = pids.flat_map(addresses).collect();
    let local =
        peers.into_iter().filter(|peer| peer.ip().is_loopback() || near.contains(&peer.ip()));
    local.take(MAX_SEARCHES).filter_map(|peer| Some((peer, Listener::behind(peer)?))).collect()
}
