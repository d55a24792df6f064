//! The host's processes, as `/proc` lists them. Only what may have changed is read again.

use std::fs;
use std::os::unix::fs::DirEntryExt;

use super::kin::Processes;
use crate::census;
use crate::clock::SECOND_NS;
use crate::owners::cgroup::Place;
use crate::proc::files;
use crate::proc::parse::Stat;

/// A process is moved to its cgroup and group soon after it starts, and seldom later.
pub const YOUNG_NS: u64 = 5 * SECOND_NS;
pub const READ_AGAIN_NS: u64 = 30 * SECOND_NS;

#[derive(Default)]
pub struct Entry {
    pub stat: Stat,
    /// The text of `/proc/PID/cgroup`.
    pub cgroups: String,
    pub place: Place,
    /// Of its folder. A reused pid gets another.
    pub inode: u64,
    pub due_ns: u64,
}

/// The number of the host's threads and the last pid given out, at the last listing. While both stay
/// the same, so does the list, for which the kernel steps over every thread.
#[derive(Default, PartialEq)]
pub struct Listed(Option<(u32, u32)>);

impl Listed {
    fn now() -> Self {
        let load = files::text("/proc/loadavg");
        let mut numbers = load.split(['/', ' ', '\n']).skip(4).map(|word| word.parse().ok());
        // Sandboxes give 0.
        Self(numbers.next().flatten().zip(numbers.next().flatten()).filter(|(_, pid)| *pid > 0))
    }
}

pub fn refresh(
    processes: &mut Processes,
    listed: &mut Listed,
    now_ns: u64,
    is_due: impl Fn(i32) -> bool,
) {
    let now = Listed::now();
    let folders: Vec<_> = if now.0.is_some() && now == *listed && !processes.is_empty() {
        processes.iter().map(|(pid, entry)| (*pid, entry.inode)).collect()
    } else {
        let Ok(listing) = fs::read_dir("/proc") else { return };
        let numbered = |it: fs::DirEntry| Some((it.file_name().to_str()?.parse().ok()?, it.ino()));
        listing.flatten().filter_map(numbered).collect()
    };
    *listed = now;
    let own = files::text("/proc/self/cgroup");
    let mut known = std::mem::take(processes);
    let current = folders.into_iter().filter_map(|(pid, inode)| {
        let is_fresh = |entry: &Entry| entry.inode == inode && now_ns < entry.due_ns;
        let kept = known.remove(&pid).filter(|entry| is_fresh(entry) && !is_due(pid));
        Some((pid, kept.or_else(|| read(pid, inode, &own, now_ns))?))
    });
    processes.extend(current);
}

pub fn read(pid: i32, inode: u64, own_cgroups: &str, now_ns: u64) -> Option<Entry> {
    let (cgroups, stat) = (files::text(&format!("/proc/{pid}/cgroup")), files::live_stat(pid)?);
    let is_young = now_ns < census::start_ns(stat.start_ticks) + YOUNG_NS;
    let due_ns = if is_young { 0 } else { now_ns + READ_AGAIN_NS };
    Some(Entry { stat, place: Place::of(&cgroups, own_cgroups), cgroups, inode, due_ns })
}
