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

pub fn refresh(processes: &mut Processes, now_ns: u64, is_due: impl Fn(i32) -> bool) {
    let Ok(listing) = fs::read_dir("/proc") else { return };
    let own = files::text("/proc/self/cgroup");
    let mut known = std::mem::take(processes);
    let current = listing.flatten().filter_map(|folder| {
        let pid = folder.file_name().to_str()?.parse().ok()?;
        let is_fresh = |entry: &Entry| entry.inode == folder.ino() && now_ns < entry.due_ns;
        let kept = known.remove(&pid).filter(|entry| is_fresh(entry) && !is_due(pid));
        Some((pid, kept.or_else(|| read(pid, folder.ino(), &own, now_ns))?))
    });
    processes.extend(current);
}

pub fn read(pid: i32, inode: u64, own_cgroups: &str, now_ns: u64) -> Option<Entry> {
    let (cgroups, stat) = (files::text(&format!("/proc/{pid}/cgroup")), files::live_stat(pid)?);
    let is_young = now_ns < census::start_ns(stat.start_ticks) + YOUNG_NS;
    let due_ns = if is_young { 0 } else { now_ns + READ_AGAIN_NS };
    Some(Entry { stat, place: Place::of(&cgroups, own_cgroups), cgroups, inode, due_ns })
}
