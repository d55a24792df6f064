//! How closely two processes are related, whether or not they are in a run.

use super::kin::{self, Kin, Processes};
use super::{own_pid, table};
use crate::owners::cgroup::Place;
use crate::proc::files;

const MAX_ANCESTORS: usize = 64;

/// What the daemon would make one run of.
#[derive(Clone, Debug, PartialEq)]
enum Circle {
    Pod(String),
    /// A container's id, or a Slurm job's.
    Owner(String),
    Kin(Kin),
}

/// A process's place among others, as of when it was read.
#[derive(Clone, Debug)]
pub struct Family {
    /// The pid and start of the process, its parent, and so on.
    line: Vec<(i32, u64)>,
    circle: Circle,
    cgroups: String,
    pub name: String,
    /// It is an ancestor of this agent: a shell, a harness or init, which starts unrelated things.
    pub is_starter: bool,
}

impl Family {
    /// `None` once the process has ended.
    pub fn of(pid: i32) -> Option<Self> {
        let (own, mut processes) = (files::text("/proc/self/cgroup"), Processes::new());
        for mut next in [own_pid(), pid] {
            for _ in 0..MAX_ANCESTORS {
                let entry = (!processes.contains_key(&next)).then(|| table::read(next, 0, &own, 0));
                let Some(entry) = entry.flatten() else { break };
                let parent = entry.stat.parent;
                processes.insert(std::mem::replace(&mut next, parent), entry);
            }
        }
        let entry = processes.get(&pid)?;
        let circle = match &entry.place {
            Place::Pod { uid, .. } => Circle::Pod(uid.clone()),
            Place::Slurm { id, .. } => Circle::Owner(id.clone()),
            Place::Container(container) => Circle::Owner(container.id.clone()),
            _ => Circle::Kin(Kin::of(pid, own_pid(), &processes)?),
        };
        let line = kin::lineage(pid, &processes).map(|(pid, one)| (pid, one.stat.start_ticks));
        Some(Self {
            line: line.collect(),
            circle,
            cgroups: entry.cgroups.clone(),
            name: entry.stat.name.clone(),
            is_starter: kin::lineage(own_pid(), &processes).any(|(starter, _)| starter == pid),
        })
    }

    /// Its pid, and its start in ticks.
    pub fn identity(&self) -> (i32, u64) {
        self.line[0]
    }

    pub fn lives(&self) -> bool {
        let (pid, start_ticks) = self.identity();
        files::live_stat(pid).is_some_and(|stat| stat.start_ticks == start_ticks)
    }

    pub fn ancestors(&self) -> impl Iterator<Item = i32> {
        self.line[1..].iter().map(|(pid, _)| *pid)
    }

    /// Or is that process.
    pub fn descends_from(&self, pid: i32) -> bool {
        self.line.iter().any(|(own, _)| *own == pid)
    }

    /// The generations up from this process to the nearest common ancestor, and down to `other`.
    pub fn path_to(&self, other: &Self) -> Option<(usize, usize)> {
        let down = |ancestor| other.line.iter().position(|own| own == ancestor);
        self.line.iter().enumerate().find_map(|(up, ancestor)| Some((up, down(ancestor)?)))
    }

    pub fn is_kin_of(&self, other: &Self) -> bool {
        self.circle == other.circle
    }

    pub fn shares_cgroups_with(&self, other: &Self) -> bool {
        self.cgroups == other.cgroups
    }

    pub fn is_in_pod(&self, uid: &str) -> bool {
        matches!(&self.circle, Circle::Pod(own) if own == uid)
    }

    /// `line` is the pids, the process's own first.
    #[cfg(test)]
    pub fn made_up(line: &[i32], group: i32) -> Self {
        let (line, circle) = (line.iter().map(|pid| (*pid, 0)).collect(), Kin::Group(group));
        let (cgroups, name) = Default::default();
        Self { line, circle: Circle::Kin(circle), cgroups, name, is_starter: false }
    }
}
