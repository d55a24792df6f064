//! The text of `/proc` and cgroup files as values. Nothing here reads a file.

use std::net::{IpAddr, SocketAddr};

/// A thread's totals, from `schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub running_ns: u64,
    /// Grows only when the thread gets the CPU that it queued for.
    pub queued_ns: u64,
    pub turns: u64,
}

pub fn schedstat(text: &str) -> Option<Counters> {
    let mut numbers = text.split_ascii_whitespace().map(|word| word.parse().ok());
    let mut next = || numbers.next().flatten();
    Some(Counters { running_ns: next()?, queued_ns: next()?, turns: next()? })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: i32,
    pub group: i32,
    pub major_faults: u64,
    pub user_ticks: u64,
    pub system_ticks: u64,
    pub start_ticks: u64,
}

pub fn stat(text: &str) -> Option<Stat> {
    // A name can hold spaces and parentheses.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_ascii_whitespace().take(20).collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Stat {
        name: name.into(),
        state: fields.first()?.chars().next()?,
        parent: number(1)? as i32,
        group: number(2).unwrap_or(0) as i32,
        major_faults: number(9)?,
        user_ticks: number(11)?,
        system_ticks: number(12)?,
        start_ticks: number(19)?,
    })
}

/// Where a thread is, from `syscall`.
#[derive(Debug, PartialEq)]
pub enum Position {
    /// On a CPU, or queued for one.
    Running,
    InCall(Call),
    /// In a page fault, stopped, or a zombie.
    Elsewhere,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
    pub stack: u64,
}

pub fn syscall(text: &str) -> Option<Position> {
    let mut words = text.split_ascii_whitespace();
    let first = words.next()?;
    if first == "running" {
        return Some(Position::Running);
    }
    let number = first.parse().ok()?;
    let values = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Some(match values.collect::<Option<Vec<_>>>()?[..] {
        [a, b, c, d, e, f, stack, _] if stack != 0 => {
            Position::InCall(Call { number, arguments: [a, b, c, d, e, f], stack })
        }
        _ => Position::Elsewhere,
    })
}

/// The number after `name` at the start of a line, as in `io`, `fdinfo` and `cpu.stat`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    values_of(text, name).next()
}

pub fn values_of(text: &str, name: &str) -> impl Iterator<Item = u64> {
    text.lines().filter_map(move |line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// The time for which a cgroup has been throttled, from `cpu.stat` of either version.
pub fn throttled_ns(text: &str) -> Option<u64> {
    field(text, "throttled_time").or_else(|| Some(field(text, "throttled_usec")? * 1000))
}

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    /// As `major:minor`.
    pub device: String,
    pub root: String,
    pub point: String,
    pub kind: String,
    pub source: String,
    pub options: String,
}

pub fn mounts(mountinfo: &str) -> impl Iterator<Item = Mount> {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let plain = move |text: &str| {
        escapes.iter().fold(text.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
    };
    mountinfo.lines().filter_map(move |line| {
        let (mount, system) = line.split_once(" - ")?;
        let (mut mount, mut system) = (mount.split(' '), system.split(' '));
        Some(Mount {
            id: mount.next()?.parse().ok()?,
            device: mount.nth(1)?.into(),
            root: plain(mount.next()?),
            point: plain(mount.next()?),
            kind: system.next()?.into(),
            source: system.next()?.into(),
            options: system.next()?.into(),
        })
    })
}

/// The folders of the cgroups whose CPU quota binds a process: its own and those above.
pub fn cpu_groups(cgroups: &str, mounts: &[Mount]) -> Vec<String> {
    let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let groups = || cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = groups().find(|(controllers, _)| has_cpu(controllers));
    let group = v1.or_else(|| groups().find(|(controllers, _)| controllers.is_empty()));
    let is_hierarchy = |mount: &&Mount| match v1 {
        Some(_) => mount.kind == "cgroup" && has_cpu(&mount.options),
        None => mount.kind == "cgroup2",
    };
    let found = mounts.iter().filter(is_hierarchy).find_map(|mount| {
        let below = std::path::Path::new(group?.1).strip_prefix(&mount.root).ok()?;
        Some(below.ancestors().map(|path| format!("{}/{}", mount.point, path.display())).collect())
    });
    found.unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub struct TcpSocket {
    pub inode: u64,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub listens: bool,
}

/// The rows of `net/tcp` or `net/tcp6` that some process holds.
pub fn tcp_sockets(table: &str) -> impl Iterator<Item = TcpSocket> {
    table.lines().filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        let (local, peer, state) = (words.nth(1)?, words.next()?, words.next()?);
        let inode = words.nth(5)?.parse().ok().filter(|inode| *inode != 0)?;
        let (local, peer) = (address(local)?, address(peer)?);
        Some(TcpSocket { inode, local, peer, listens: state == "0A" })
    })
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |index: usize| {
        Some(u32::from_str_radix(host.get(index * 8..index * 8 + 8)?, 16).ok()?.to_ne_bytes())
    };
    let host = match host.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(bytemuck::cast::<_, [u8; 16]>([word(0)?, word(1)?, word(2)?, word(3)?])),
    };
    Some(SocketAddr::new(host.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields_of_stat() {
        let found = stat("7 (a) R (b) D 3 7 7 0 -1 64 90 0 4 0 11 12 0 0 20 0 1 0 555 9").unwrap();
        assert_eq!((found.name.as_str(), found.state, found.parent), ("a) R (b", 'D', 3));
        let numbers = [found.major_faults, found.user_ticks, found.system_ticks, found.start_ticks];
        assert_eq!(numbers, [4, 11, 12, 555]);
    }

    #[test]
    fn a_thread_runs_or_is_in_a_call_or_is_elsewhere() {
        assert_eq!(syscall("running\n"), Some(Position::Running));
        assert_eq!(syscall("-1 0x7ffd 0x7f5f\n"), Some(Position::Elsewhere));
        assert_eq!(syscall("0 0x0 0x0 0x0 0x0 0x0 0x0 0x0 0x0\n"), Some(Position::Elsewhere));
        let call = Call { number: 230, arguments: [1, 2, 3, 4, 5, 16], stack: 255 };
        assert_eq!(syscall("230 0x1 0x2 0x3 0x4 0x5 0x10 0xff 0x9"), Some(Position::InCall(call)));
    }

    #[test]
    fn counters_are_found_by_name() {
        assert_eq!(throttled_ns("nr_throttled 3\nthrottled_time 70\n"), Some(70));
        assert_eq!(throttled_ns("usage_usec 9\nthrottled_usec 70\n"), Some(70_000));
        let epoll = "mnt_id:\t15\ntfd:        5 events: 19 data: 5\ntfd:       12 events: 19\n";
        assert_eq!(values_of(epoll, "tfd:").collect::<Vec<_>>(), [5, 12]);
    }

    #[test]
    fn a_quota_is_looked_for_in_the_hierarchy_that_has_the_cpu_controller() {
        let table = "1 0 0:1 / /cg/v\\0402 rw shared:4 - cgroup2 none rw\n\
                     2 0 0:2 / /cg/set rw - cgroup none rw,cpuset\n\
                     3 0 0:3 /pod /cg/cpu rw - cgroup none rw,cpu,cpuacct";
        let table: Vec<_> = mounts(table).collect();
        assert_eq!(cpu_groups("1:cpu,cpuacct:/pod/a\n0::/b", &table), ["/cg/cpu/a", "/cg/cpu/"]);
        assert_eq!(cpu_groups("0::/b", &table), ["/cg/v 2/b", "/cg/v 2/"]);
        assert!(cpu_groups("1:cpu:/other", &table).is_empty());
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn a_mapped_address_reads_as_ipv4() {
        let table = "sl local_address rem_address st tx rx tr when retrnsmt uid timeout inode\n\
            0: 0100007F:1F90 00000000:0000 0A 0:0 0:0 0 0 0 41 1\n\
            1: 0100007F:1F90 0100007F:9000 06 0:0 0:0 0 0 0 0 1\n\
            2: 00000000000000000000000001000000:9000 0000000000000000FFFF00000200000A:01BB 01 0:0 0:0 0 0 0 42";
        let found = tcp_sockets(table).map(|s| format!("{} {} {}", s.local, s.peer, s.listens));
        let expected = ["127.0.0.1:8080 0.0.0.0:0 true", "[::1]:36864 10.0.0.2:443 false"];
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }

    proptest::proptest! {
        #[test]
        fn no_text_makes_a_parser_panic(text in "[0-9a-fx:() é\n-]{0,120}") {
            let _ = (stat(&text), syscall(&text), schedstat(&text));
            let _ = (tcp_sockets(&text).count(), mounts(&text).count(), address(&text));
        }
    }
}
