//! Who owns a process or a GPU: pods, jobs, containers and services.

pub mod allocations;
pub mod cgroup;
pub mod device;
pub mod docker;
pub mod inventory;
pub mod kubernetes;
mod pods;
pub mod slurm;

use std::collections::HashMap;

use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::Event;

use self::cgroup::Place;
use self::docker::{Docker, Guests};
use self::inventory::{Device, Inventory, Target};
use self::kubernetes::{Kubernetes, Node, Pod};
use self::pods::Pods;
use self::slurm::Slurm;
use crate::recording::event;
use crate::servers::TargetHealth;
use crate::{Sources, Warn, clock};

pub type Labels = Vec<(String, String)>;

/// Something with a name of its own, whose processes are one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// By its UID.
    Pod(String),
    /// A pod that only the kubelet has told of. Its processes cannot be found.
    ListedPod {
        namespace: String,
        name: String,
    },
    Slurm(String),
    Container(String),
}

/// What is known of an owner so far.
#[derive(Clone, Default)]
pub struct Profile {
    /// The id of its run, if that began now.
    pub run: String,
    pub workload: Option<String>,
    pub user_name: Option<String>,
    pub labels: Labels,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

/// A device that an owner has been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub owner: Owner,
    pub device: Device,
    pub units: u32,
    pub sharing: Option<&'static str>,
    /// It is known not to have had the device before this, whenever it started.
    pub earliest_ns: u64,
}

#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub pid: i32,
    pub start_ticks: u64,
    pub name: &'a str,
    pub place: &'a Place,
}

/// A pid that NVML lists, with the MIG slice that it holds.
pub type Holder = (i32, Option<String>);

#[derive(Clone, Default)]
pub struct SourceHealth {
    /// Whether each source that is in use answers.
    pub up: Vec<(&'static str, bool)>,
    pub problems: Vec<String>,
    /// The model servers, whose troubles are not the agent's.
    pub targets: Vec<TargetHealth>,
}

pub struct Owners {
    pub inventory: Inventory,
    kubernetes: Kubernetes,
    pods: Pods,
    slurm: Slurm,
    docker: Docker,
    guests: Guests,
    /// By card, as of its last poll.
    holders: HashMap<String, Vec<Holder>>,
    claims: Vec<Claim>,
    reported: Vec<String>,
    warn: Warn,
}

impl Owner {
    /// As in `runs.kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pod(_) | Self::ListedPod { .. } => "pod",
            Self::Slurm(_) => "slurm",
            Self::Container(_) => "container",
        }
    }

    /// As in `allocations.source`.
    pub fn grantor(&self) -> &'static str {
        match self {
            Self::Pod(_) | Self::ListedPod { .. } => "kubelet",
            Self::Slurm(_) => "slurm",
            Self::Container(_) => "docker",
        }
    }
}

impl Process<'_> {
    /// A pod's `pause` or a container's conmon: it lives as long as its owner, and does no work.
    pub fn is_keeper(&self) -> bool {
        let is_pause = matches!(self.place, Place::Pod { .. }) && self.name == "pause";
        is_pause || self.place.container().is_some_and(|container| container.is_monitor)
    }
}

impl Owners {
    pub fn start(sources: &Sources, host_name: &str, warn: Warn) -> Self {
        Self {
            inventory: Inventory::default(),
            kubernetes: Kubernetes::start(sources.kubernetes.clone(), host_name, warn),
            pods: Pods::default(),
            slurm: Slurm::new(sources.slurm.clone()),
            docker: Docker::new(sources.docker.clone()),
            guests: Guests::default(),
            holders: HashMap::new(),
            claims: Vec::new(),
            reported: Vec::new(),
            warn,
        }
    }

    pub fn note_holders(&mut self, holders: impl Iterator<Item = (String, Vec<Holder>)>) {
        self.holders.extend(holders);
    }

    /// Whether a source has learned something since the last survey.
    pub fn has_news(&self) -> bool {
        self.pods.is_news(&self.kubernetes.snapshot()) || self.docker.has_news()
    }

    /// Whether only a process can tell that a GPU has been given away.
    pub fn learns_from_processes(&self) -> bool {
        self.slurm.is_on() || self.docker.is_on()
    }

    /// Whether an owner that is known has to be followed.
    pub fn needs_processes(&self) -> bool {
        self.slurm.has_jobs() || self.docker.has_failed() || !self.claims.is_empty()
    }

    /// Whether a survey would learn something from a process there.
    pub fn is_unexplored(&self, place: &Place) -> bool {
        match self.owner_of(place) {
            Some(Owner::Slurm(_)) => self.slurm.is_on(),
            Some(Owner::Container(id)) => self.docker.is_on() && !self.docker.has_seen(&id),
            _ => false,
        }
    }

    /// Brings all that is known up to date, and returns each owner's processes, the oldest first.
    pub fn survey<'a>(
        &mut self,
        processes: impl Iterator<Item = Process<'a>>,
    ) -> HashMap<Owner, Vec<Process<'a>>> {
        self.pods.update(self.kubernetes.snapshot());
        let (mut found, mut held) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for process in processes {
            let owner = self.owner_of(process.place);
            held.extend(self.held_by(process.pid).map(|target| (target, owner.clone())));
            if let Some(owner) = owner {
                found.entry(owner).or_default().push(process);
            }
        }
        found.values_mut().for_each(|all| all.sort_by_key(|one| (one.start_ticks, one.pid)));
        self.pods.join(&found, &self.holders, &self.inventory);
        self.slurm.survey(&found);
        self.docker.survey(found.keys());
        let named =
            self.guests.allow(&self.docker.claims(), &held, &self.inventory, clock::now_ns());
        self.claims = [self.pods.claims(), self.slurm.claims(), named].concat();
        self.claims.sort_by(|one, other| one.owner.cmp(&other.owner));
        found
    }

    fn held_by(&self, pid: i32) -> impl Iterator<Item = Target> {
        self.holders.iter().flat_map(move |(card, holders)| {
            let own = holders.iter().filter(move |(holder, _)| *holder == pid);
            own.map(|(_, slice)| Target { gpu_uuid: card.clone(), mig_uuid: slice.clone() })
        })
    }

    pub fn owner_of(&self, place: &Place) -> Option<Owner> {
        // A static pod's cgroup has another UID than the API gives it.
        let is_known = matches!(place, Place::Pod { uid, .. } if self.pods.knows(uid));
        let container = place.container().filter(|_| !is_known);
        let by_container = container.and_then(|found| self.pods.uid_with(&found.id));
        by_container.map(|uid| Owner::Pod(uid.into())).or_else(|| match place {
            Place::Pod { uid, .. } => Some(Owner::Pod(uid.clone())),
            Place::Slurm { id, .. } => Some(Owner::Slurm(id.clone())),
            Place::Container(container) => Some(Owner::Container(container.id.clone())),
            Place::Shared | Place::Cgroup { .. } => None,
        })
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    /// Whether its name is about to come. That is soon decided, and an id cannot change later.
    pub fn is_awaited(&self, owner: &Owner) -> bool {
        match owner {
            Owner::Pod(_) => !self.pods.is_ready(),
            Owner::ListedPod { .. } => false,
            Owner::Slurm(id) => self.slurm.is_awaited(id),
            Owner::Container(id) => self.docker.is_awaited(id),
        }
    }

    /// Whether the sources have had their chance to tell of what was there before the agent.
    pub fn is_ready(&self) -> bool {
        self.pods.is_ready()
    }

    pub fn profile(&self, owner: &Owner) -> Profile {
        match owner {
            Owner::Pod(uid) => self.pods.profile(uid),
            Owner::ListedPod { namespace, name } => self.pods.listed_profile(namespace, name),
            Owner::Slurm(id) => self.slurm.profile(id),
            Owner::Container(id) => self.docker.profile(id),
        }
    }

    /// The same pod, once its UID is known.
    pub fn identify(&self, owner: &Owner) -> Option<Owner> {
        let Owner::ListedPod { namespace, name } = owner else { return None };
        self.pods.uid_of(namespace, name).map(|uid| Owner::Pod(uid.into()))
    }

    pub fn pod(&self, owner: &Owner) -> Option<&Pod> {
        if let Owner::Pod(uid) = owner { self.pods.with_uid(uid) } else { None }
    }

    pub fn node(&self) -> &Node {
        &self.pods.snapshot().node
    }

    pub fn health(&self) -> SourceHealth {
        let snapshot = self.pods.snapshot();
        let (up, problems) = (snapshot.sources.clone(), snapshot.problems.clone());
        let mut health = SourceHealth { up, problems, ..SourceHealth::default() };
        for (source, state) in [("slurm", self.slurm.state()), ("docker", self.docker.state())] {
            health.up.extend(state.as_ref().map(|state| (source, state.is_ok())));
            health.problems.extend(state.and_then(Result::err));
        }
        health
    }

    /// An event, without its time, for each problem that is new since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        let problems = self.health().problems;
        let mut events = Vec::new();
        for problem in problems.iter().filter(|problem| !self.reported.contains(problem)) {
            // That source gives its own warnings.
            if !self.pods.snapshot().problems.contains(problem) {
                (self.warn)(problem);
            }
            events.push(event("owner_source_failed", problem));
        }
        self.reported = problems;
        events
    }
}
