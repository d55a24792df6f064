//! Who sent a mark, and which run that is.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::census::Census;
use crate::owners::cgroup::Place;
use crate::proc::{files, parse};
use crate::scope::Scope;

const MAX_ANCESTORS: usize = 64;

/// A process as it was when it called. Its run may be found only after it has gone.
#[derive(Debug, Default)]
pub struct Sender {
    /// In the agent's PID namespace; 0 if it is outside.
    pub pid: i32,
    /// `None` if it had gone already.
    pub start_ticks: Option<u64>,
    /// Pid and start of its parent, and so on.
    ancestors: Vec<(i32, u64)>,
    /// How many of those share its cgroups.
    housemates: usize,
    place: Place,
    /// Stands for its cgroups and process group, which are what may become a run.
    pub group: u64,
}

impl Sender {
    pub fn read(pid: i32) -> Self {
        let cgroups_of = |pid: i32| files::text(&format!("/proc/{pid}/cgroup"));
        let cgroups = cgroups_of(pid);
        let Some(stat) = files::stat(pid) else { return Self::gone(pid) };
        let parent = |(_, child): &(i32, parse::Stat)| {
            let parent = files::stat(child.parent)?;
            // Its parent's pid may be in use again.
            (parent.start_ticks <= child.start_ticks).then_some((child.parent, parent))
        };
        let line = std::iter::successors(Some((pid, stat.clone())), parent).skip(1);
        let ancestors: Vec<_> =
            line.take(MAX_ANCESTORS).map(|(pid, stat)| (pid, stat.start_ticks)).collect();
        Self {
            pid,
            start_ticks: Some(stat.start_ticks),
            housemates: ancestors.iter().take_while(|(pid, _)| cgroups_of(*pid) == cgroups).count(),
            ancestors,
            place: Place::of(&cgroups, &files::text("/proc/self/cgroup")),
            group: BuildHasherDefault::<DefaultHasher>::new().hash_one((&cgroups, stat.group)),
        }
    }

    pub fn gone(pid: i32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn is_alive(&self) -> bool {
        let stat = files::live_stat(self.pid);
        stat.is_some_and(|stat| Some(stat.start_ticks) == self.start_ticks)
    }
}

/// Whose limits a mark counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Run(Arc<str>),
    /// By [`Sender::group`]. A job loads for a while before it takes a GPU and becomes a run.
    Waiting(u64),
}

impl Party {
    pub fn run(&self) -> Option<&Arc<str>> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }
}

/// What is known of runs at one poll.
pub struct Runs<'a> {
    pub census: &'a Census,
    pub scope: Option<&'a Scope>,
}

impl Runs<'_> {
    /// `None` if the sender can never be in a run.
    pub fn party_of(&self, sender: &Sender) -> Option<Party> {
        let run = self.run_of(sender).map(|run| Party::Run(run.into()));
        let may_wait = self.scope.is_some() && sender.start_ticks.is_some();
        run.or(may_wait.then_some(Party::Waiting(sender.group)))
    }

    fn run_of(&self, sender: &Sender) -> Option<&str> {
        let own = sender.start_ticks.map(|ticks| (sender.pid, ticks));
        let traced = |pid, ticks| self.census.sighting(pid, ticks)?.run;
        let Some(scope) = self.scope else {
            let (run, command) = self.census.command()?;
            // An orphan's line leads elsewhere, but tracing has followed it.
            let is_ours = |(pid, ticks)| pid == command || traced(pid, Some(ticks)).is_some();
            let mut line = own.into_iter().chain(sender.ancestors.iter().copied());
            let has_left = own.is_none() && traced(sender.pid, None).is_some();
            return (has_left || line.any(is_ours)).then_some(run);
        };
        // What a service starts in another cgroup is not the service's.
        let mut housemates = sender.ancestors[..sender.housemates].iter();
        own.and_then(|(pid, ticks)| scope.run_with(pid, ticks))
            .or_else(|| scope.run_at(&sender.place))
            .or_else(|| traced(sender.pid, sender.start_ticks))
            .or_else(|| housemates.find_map(|(pid, ticks)| scope.run_with(*pid, *ticks)))
    }

    /// When the sender exited, if tracing saw that.
    pub fn exit_ns(&self, sender: &Sender) -> Option<u64> {
        self.census.sighting(sender.pid, sender.start_ticks)?.exited_ns
    }
}
