//! Keeps watch on a host that has no run. A Slurm job or a container starts with a new process, so
//! only the latest pids are read, at a cost that does not grow with the number of old ones.

use super::table::{READ_AGAIN_NS, YOUNG_NS};
use crate::clock::MILLISECOND_NS;
use crate::owners::cgroup::Place;
use crate::proc::files;

/// Beyond this, listing all processes is cheaper.
const MOST_PIDS: u32 = 1024;
/// Reading a process takes about a thousandth of this.
const REST_PER_PROCESS_NS: u64 = 100 * MILLISECOND_NS;

#[derive(Default)]
pub struct Lookout {
    last_pid: Option<u32>,
    /// Processes that may yet be moved, and until when.
    young: Vec<(u32, u64)>,
    /// Until then, some young processes are not among those.
    blind_ns: u64,
}

impl Lookout {
    /// Whether a young process is in such a place, or may be. Call it every few seconds.
    pub fn sees(&mut self, now_ns: u64, is_sought: impl Fn(&Place) -> bool) -> bool {
        let load = files::text("/proc/loadavg");
        // Sandboxes give 0.
        let last = load.split_whitespace().nth(4).and_then(|pid| pid.parse().ok());
        let last = last.filter(|pid| *pid > 0);
        match (std::mem::replace(&mut self.last_pid, last), last) {
            // Pids wrap around.
            (Some(before), Some(last)) if (before..=before + MOST_PIDS).contains(&last) => {
                self.young.extend((before + 1..=last).map(|pid| (pid, now_ns + YOUNG_NS)));
            }
            _ => self.blind_ns = now_ns + YOUNG_NS,
        }
        let (own, mut is_seen) = (files::text("/proc/self/cgroup"), now_ns < self.blind_ns);
        self.young.retain(|(pid, until_ns)| {
            let cgroups = files::text(&format!("/proc/{pid}/cgroup"));
            let lives = !cgroups.is_empty();
            is_seen = is_seen || (lives && cgroups != own && is_sought(&Place::of(&cgroups, &own)));
            lives && now_ns < *until_ns
        });
        is_seen
    }
}

/// How long a host with so many processes can go without a look at all of them, for old ones that
/// were moved.
pub fn rest_ns(processes: usize) -> u64 {
    READ_AGAIN_NS.max(processes as u64 * REST_PER_PROCESS_NS)
}
