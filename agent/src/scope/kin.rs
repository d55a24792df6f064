//! Who belongs with a GPU's holder that is in no pod, Slurm job or container.
//!
//! Nothing here reads a file.

use std::collections::{HashMap, HashSet};

use super::table::Entry;
use crate::owners::cgroup::{self, Place};

pub type Processes = HashMap<i32, Entry>;

const MAX_ANCESTORS: usize = 64;

/// These give each rank of one job a process group of its own.
const LAUNCHERS: [&str; 9] = [
    "pt_elastic",
    "torchrun",
    "accelerate",
    "mpirun",
    "mpiexec",
    "orted",
    "prted",
    "hydra_pmi_proxy",
    // TGI's, cut to the length of a process's name.
    "text-generation",
];

/// What makes a process one of a job's.
#[derive(Clone, Debug, PartialEq)]
pub enum Kin {
    /// A service, or the like: a cgroup of one hierarchy, and those below it.
    Cgroup { hierarchy: u32, path: String },
    /// A process group, and its descendants.
    Group(i32),
    /// A process and its descendants, where the group is that of whatever started the agent.
    Tree { root: i32, start_ticks: u64 },
}

impl Kin {
    pub fn of(holder: i32, agent: i32, processes: &Processes) -> Option<Self> {
        let entry = processes.get(&holder)?;
        if let Place::Cgroup { hierarchy, path, .. } = &entry.place {
            return Some(Self::Cgroup { hierarchy: *hierarchy, path: path.clone() });
        }
        let starters: HashMap<_, _> = lineage(agent, processes).collect();
        let mut outside =
            lineage(holder, processes).filter(|(_, up)| up.stat.group != entry.stat.group);
        let launcher = outside.next().filter(|(_, parent)| LAUNCHERS.contains(&&*parent.stat.name));
        let (holder, entry) = launcher.unwrap_or((holder, entry));
        let group = entry.stat.group;
        if group > 0 && starters.values().all(|starter| starter.stat.group != group) {
            return Some(Self::Group(group));
        }
        let inside = lineage(holder, processes).take_while(|(pid, ancestor)| {
            *pid == holder || (ancestor.stat.group == group && !starters.contains_key(pid))
        });
        inside.last().map(|(root, top)| Self::Tree { root, start_ticks: top.stat.start_ticks })
    }

    pub fn is_cgroup(&self) -> bool {
        matches!(self, Self::Cgroup { .. })
    }

    /// The job's processes. Outside a cgroup, those in `known` stay, as orphans must.
    pub fn members(&self, known: &HashSet<i32>, agent: i32, processes: &Processes) -> HashSet<i32> {
        let is_member = |pid: i32, entry: &Entry| match self {
            Self::Cgroup { hierarchy, path } => cgroup::is_within(&entry.cgroups, *hierarchy, path),
            _ if known.contains(&pid) => true,
            Self::Group(group) => entry.stat.group == *group,
            Self::Tree { root, start_ticks } => {
                (pid, entry.stat.start_ticks) == (*root, *start_ticks)
            }
        };
        let generations = if self.is_cgroup() { 1 } else { MAX_ANCESTORS };
        let belongs = |pid: &i32| {
            let line = lineage(*pid, processes).take(generations);
            line.take_while(|(pid, _)| *pid != agent).any(|(pid, entry)| is_member(pid, entry))
        };
        processes.keys().copied().filter(belongs).collect()
    }
}

/// A process, its parent, and so on.
pub fn lineage(pid: i32, processes: &Processes) -> impl Iterator<Item = (i32, &Entry)> {
    let first = processes.get(&pid).map(|entry| (pid, entry));
    let parent = |(_, child): &(i32, &Entry)| {
        let (pid, parent) = processes.get_key_value(&child.stat.parent)?;
        // Its parent's pid may be in use again.
        (parent.stat.start_ticks <= child.stat.start_ticks).then_some((*pid, parent))
    };
    std::iter::successors(first, parent).take(MAX_ANCESTORS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proc::parse::Stat;

    const AGENT: i32 = 20;

    /// Pid, parent, process group and cgroups. The agent was started by 10.
    fn host(others: &[(i32, i32, i32, &str)]) -> Processes {
        let base = [(1, 0, 1, "0::/"), (10, 1, 10, "0::/ci"), (AGENT, 10, AGENT, "0::/ci")];
        let entry = |&(pid, parent, group, cgroups): &(i32, i32, i32, &str)| {
            let stat = Stat { parent, group, start_ticks: pid as u64, ..Stat::default() };
            let place = Place::of(cgroups, "0::/ci");
            (pid, Entry { stat, place, cgroups: cgroups.into(), ..Entry::default() })
        };
        base.iter().chain(others).map(entry).collect()
    }

    fn kin_of(holder: i32, processes: &Processes) -> Vec<i32> {
        let kin = Kin::of(holder, AGENT, processes).unwrap();
        let mut members = Vec::from_iter(kin.members(&HashSet::new(), AGENT, processes));
        members.sort();
        members
    }

    #[test]
    fn a_cgroup_brings_its_processes_and_no_others() {
        let (ours, below) = ("4:cpu:/docker/a\n0::/", "4:cpu:/docker/a/b\n0::/");
        let others = "4:cpu:/docker/ab\n0::/";
        let processes = host(&[
            (30, 1, 30, ours),
            (31, 30, 31, ours),
            (32, 1, 32, below),
            (33, 31, 31, others),
        ]);
        assert_eq!(kin_of(31, &processes), [30, 31, 32]);
    }

    #[test]
    fn in_a_login_shell_it_is_the_process_group_and_descendants() {
        let at = "0::/user.slice/session-1.scope";
        let jobs = [(31, 30, 31, at), (32, 30, 31, at), (33, 32, 33, at), (34, 30, 34, at)];
        let processes = host(&[&[(30, 1, 30, at)], &jobs[..]].concat());
        assert_eq!(kin_of(32, &processes), [31, 32, 33]);
    }

    #[test]
    fn a_launchers_ranks_are_one_job_and_a_notebook_servers_kernels_are_not() {
        let at = "0::/";
        let mut processes = host(&[(30, 1, 30, at), (31, 30, 31, at), (32, 30, 32, at)]);
        for (name, kin) in [("pt_elastic", &[30, 31, 32][..]), ("jupyter-lab", &[31])] {
            processes.get_mut(&30).unwrap().stat.name = name.into();
            assert_eq!(kin_of(31, &processes), kin);
        }
    }

    #[test]
    fn whatever_started_the_agent_is_no_kin_of_the_jobs_that_it_started() {
        let at = "0::/ci";
        let processes =
            host(&[(30, 10, 10, at), (31, 30, 10, at), (40, 10, 10, at), (21, 20, 21, at)]);
        assert_eq!(kin_of(31, &processes), [30, 31]);
        assert_eq!(kin_of(10, &processes), [10, 30, 31, 40]);
    }
}
