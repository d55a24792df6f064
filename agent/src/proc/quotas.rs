//! How long CPU quotas have held the tree's cgroups back.

use std::collections::HashMap;

use super::files;
use super::parse::{self, Mount};

pub struct Quotas {
    mounts: Vec<Mount>,
    /// Each cgroup's total at the last reading, by its folder.
    totals_ns: HashMap<String, u64>,
}

impl Quotas {
    pub fn new() -> Self {
        let table = files::text("/proc/self/mountinfo");
        let mounts = parse::mounts(&table).filter(|mount| mount.kind.starts_with("cgroup"));
        Self { mounts: mounts.collect(), totals_ns: HashMap::new() }
    }

    /// The cgroups that can throttle a process. Their time counts from now.
    pub fn groups_of(&mut self, pid: i32) -> Vec<String> {
        let groups = parse::cpu_groups(&files::text(&format!("/proc/{pid}/cgroup")), &self.mounts);
        for group in &groups {
            if !self.totals_ns.contains_key(group) {
                self.totals_ns.extend(total_ns(group).map(|ns| (group.clone(), ns)));
            }
        }
        groups
    }

    /// The time for which each cgroup was throttled since the last call.
    pub fn take_throttled_ns(&mut self) -> HashMap<String, u64> {
        let mut found = HashMap::new();
        self.totals_ns.retain(|group, before_ns| {
            let Some(now_ns) = total_ns(group) else { return false };
            found
                .insert(group.clone(), now_ns.saturating_sub(std::mem::replace(before_ns, now_ns)));
            true
        });
        found
    }
}

fn total_ns(group: &str) -> Option<u64> {
    parse::throttled_ns(&files::text(&format!("{group}/cpu.stat")))
}
