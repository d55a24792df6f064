//! Finds the process behind an address. It reads much of `/proc`, so it is called seldom, and never
//! on the sampling thread.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use crate::census;
use crate::proc::{files, parse};
use crate::scope::Family;

/// These hold a container's published port, and the server is behind them.
const PUBLISHERS: [&str; 7] =
    ["docker-proxy", "dockerd", "conmon", "rootlessport", "rootlesskit", "pasta", "slirp4netns"];
/// These pass requests on, to a server that may be much older, or on another host.
const RELAYS: [&str; 9] =
    ["ssh", "sshd", "kubectl", "socat", "ncat", "nginx", "envoy", "haproxy", "caddy"];

#[derive(Clone, Debug)]
pub struct Listener {
    pub family: Family,
    pub inode: u64,
    /// `None` where descriptors cannot be read, and the process is only its container's first.
    pub descriptor: Option<i32>,
}

impl Listener {
    pub fn pid(&self) -> i32 {
        self.family.identity().0
    }

    pub fn started_ns(&self) -> u64 {
        census::start_ns(self.family.identity().1)
    }

    pub fn is_relay(&self) -> bool {
        RELAYS.contains(&&*self.family.name)
    }

    /// Cheap enough to ask before every scrape.
    pub fn is_there(&self) -> bool {
        match self.descriptor {
            Some(descriptor) => is_socket(self.pid(), descriptor, self.inode),
            None => self.family.lives(),
        }
    }

    pub fn behind(address: SocketAddr) -> Option<Self> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let networks = Networks::list();
        let network = networks.with(address)?;
        let is_publisher =
            |found: &Self| PUBLISHERS.iter().any(|name| found.family.name.starts_with(name));
        match networks.listener(network, address) {
            Some(found) if !is_publisher(&found) => Some(found),
            _ => networks.published(network, address.port()),
        }
    }

    /// The one that has the port itself, with no guess at what is behind it.
    pub fn at(address: SocketAddr) -> Option<Self> {
        let networks = Networks::list();
        let found = networks.listener(networks.with(address)?, address);
        found.filter(|found| found.descriptor.is_some())
    }
}

/// The host's network namespaces.
struct Networks {
    own: Option<u64>,
    /// The processes of each, by rising pid.
    all: BTreeMap<u64, Vec<i32>>,
}

impl Networks {
    fn list() -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for pid in files::numbers_in("/proc") {
            network_of(pid).into_iter().for_each(|id| all.entry(id).or_default().push(pid));
        }
        Self { own: network_of(std::process::id() as i32), all }
    }

    fn pids(&self, network: u64) -> &[i32] {
        self.all.get(&network).map_or(&[], Vec::as_slice)
    }

    fn with(&self, address: SocketAddr) -> Option<u64> {
        let ip = address.ip();
        let has_it = |id: &u64| self.pids(*id).first().is_some_and(|p| addresses(*p).contains(&ip));
        let own = self.own.filter(|own| ip.is_loopback() || ip.is_unspecified() || has_it(own));
        // Networks that are not joined can use the same addresses.
        let listens = |id: &u64| listening_inode(self.pids(*id)[0], address).is_some();
        own.or_else(|| only(self.all.keys().copied().filter(has_it).filter(listens)))
    }

    fn listener(&self, network: u64, address: SocketAddr) -> Option<Listener> {
        let pids = self.pids(network);
        let inode = listening_inode(*pids.first()?, address)?;
        let holding = |pid: i32| {
            let mut descriptors = files::numbers_in(&format!("/proc/{pid}/fd"));
            let descriptor = Some(descriptors.find(|one| is_socket(pid, *one, inode))?);
            Some(Listener { family: Family::of(pid)?, inode, descriptor })
        };
        let Some(found) = pids.iter().rev().find_map(|pid| holding(*pid)) else {
            let is_hosts = Some(network) == self.own || pids.contains(&1);
            let hidden = pids.iter().filter(|_| !is_hosts).filter_map(|pid| Family::of(*pid));
            let family = hidden.min_by_key(|family| (family.identity().1, family.identity().0))?;
            return Some(Listener { family, inode, descriptor: None });
        };
        // Workers inherit the socket. So does a server from systemd, which keeps it too.
        let elders = found.family.ancestors().filter_map(holding);
        let elder = elders.take_while(|elder| !elder.family.is_starter).last();
        Some(elder.unwrap_or(found))
    }

    /// The container's server behind a port of the host.
    fn published(&self, host: u64, port: u16) -> Option<Listener> {
        let is_proxy = |pid: &&i32| files::text(&format!("/proc/{pid}/comm")) == "docker-proxy\n";
        let proxies = self.pids(host).iter().filter(is_proxy);
        let mut inner =
            proxies.filter_map(|pid| proxied(&files::text(&format!("/proc/{pid}/cmdline")), port));
        if let Some(inner) = inner.next() {
            return self.listener(self.with(inner)?, inner);
        }
        let pid = *self.pids(host).first()?;
        let any = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port);
        // Another user's server would look the same as a port that root holds for a container.
        let is_hidden = listening_inode(pid, any).is_some() && self.listener(host, any).is_none();
        let others = self.all.keys().filter(|id| **id != host && !is_hidden);
        only(others.filter_map(|id| self.listener(*id, any)))
    }
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

/// Each namespace has its own entries in `/proc`, which unlike `ns/net` anyone can look at.
fn network_of(pid: i32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/net/tcp")).ok().map(|file| file.ino())
}

/// Those of a process's network namespace.
pub fn addresses(pid: i32) -> Vec<IpAddr> {
    let read = |name| files::text(&format!("/proc/{pid}/net/{name}"));
    let (routes, sixes) = (read("fib_trie"), read("if_inet6"));
    let entries = routes.split("|-- ").filter(|entry| entry.contains("/32 host LOCAL"));
    let fours = entries.filter_map(|entry| entry.lines().next()?.trim().parse().ok());
    let sixes = sixes.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    fours.chain(sixes.map(|bits| IpAddr::V6(bits.into()))).collect()
}

/// As the kernel chooses: the exact address, else a wildcard, its own family's first.
fn listening_inode(pid: i32, address: SocketAddr) -> Option<u64> {
    let tables = ["tcp", "tcp6"].map(|name| files::text(&format!("/proc/{pid}/net/{name}")));
    let sockets = tables.iter().flat_map(|table| parse::tcp_sockets(table));
    let takes =
        |ip: IpAddr| ip == address.ip() || ip.is_unspecified() || address.ip().is_unspecified();
    let found = sockets.filter(|one| one.listens && one.local.port() == address.port());
    let found = found.filter(|one| takes(one.local.ip()));
    let rank = |ip: IpAddr| (ip != address.ip(), ip.is_ipv4() != address.is_ipv4());
    found.min_by_key(|one| rank(one.local.ip())).map(|one| one.inode)
}

fn is_socket(pid: i32, descriptor: i32, inode: u64) -> bool {
    let link = fs::read_link(format!("/proc/{pid}/fd/{descriptor}"));
    link.is_ok_and(|link| link.as_os_str() == format!("socket:[{inode}]").as_str())
}

/// Where a docker-proxy with these arguments sends what comes to `port`.
fn proxied(command_line: &str, port: u16) -> Option<SocketAddr> {
    let after = |flag| command_line.split('\0').skip_while(move |word| *word != flag).nth(1);
    let is_it = after("-proto")? == "tcp" && after("-host-port")?.parse() == Ok(port);
    let (ip, inner_port) = (after("-container-ip")?.parse(), after("-container-port")?.parse());
    is_it.then_some(SocketAddr::new(ip.ok()?, inner_port.ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_listener_is_found_by_its_address_until_it_closes() {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        let found = Listener::behind(address).unwrap();
        assert_eq!((found.pid() as u32, found.is_there()), (std::process::id(), true));
        assert!(Listener::at(SocketAddr::from(([127, 0, 0, 2], address.port()))).is_none());
        assert!(addresses(found.pid()).contains(&address.ip()));
        drop(socket);
        assert!(!found.is_there());
    }

    #[test]
    fn a_published_port_leads_to_its_container() {
        let line = "docker-proxy -proto tcp -host-ip 0.0.0.0 -host-port 8080 -container-ip 172.17.0.2 -container-port 80";
        let line = line.replace(' ', "\0");
        assert_eq!(proxied(&line, 8080), "172.17.0.2:80".parse().ok());
        assert_eq!(proxied(&line, 80), None);
        assert_eq!(proxied(&line.replace("tcp", "udp"), 8080), None);
    }
}
