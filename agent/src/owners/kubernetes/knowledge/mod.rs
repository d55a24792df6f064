//! Joins what the kubelet, the API server and the log folders have said. It does no I/O.

use std::collections::{BTreeMap, HashSet};
use std::mem;

use whyidle_pipeline::Timestamp;

use super::client::brief;
use super::grants::{self, Holding, Listed, Offer, Standing};
use super::log_folders::LogFolder;
use super::pod::Watched;
use super::problems::{Problems, Topic};
use super::slices::Address;
use super::snapshot::{Grant, Labels, Node, Pod, Snapshot};
use super::workload;
use crate::owners::device::DeviceId;
use crate::{Warn, clock};

/// A deleted pod's processes can take a while to go.
const KEEP_DELETED_US: i64 = 180_000_000;
const WATCHES: [Topic; 3] = [Topic::Pods, Topic::Nodes, Topic::Namespaces];

pub struct Knowledge {
    pub problems: Problems,
    pub has_waited: bool,
    pub node: Node,
    pub is_mps: bool,
    /// What to say if the cluster has no node of this name.
    pub missing_node: Option<String>,
    pub claimable: BTreeMap<Address, DeviceId>,
    pub folders: Vec<LogFolder>,
    /// By UID, with when each was deleted.
    pods: BTreeMap<String, (Watched, Option<Timestamp>)>,
    namespaces: BTreeMap<String, Labels>,
    listed: Vec<Listed>,
    listings: u64,
    listed_ns: u64,
}

impl Knowledge {
    pub fn new(warn: Warn) -> Self {
        Self {
            problems: Problems::new(warn),
            has_waited: false,
            node: Node::default(),
            is_mps: false,
            missing_node: None,
            claimable: BTreeMap::new(),
            folders: Vec::new(),
            pods: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            listed: Vec::new(),
            listings: 0,
            listed_ns: 0,
        }
    }

    /// All that the API server has for this node.
    pub fn set_pods<'a>(&mut self, pods: impl Iterator<Item = &'a Watched>, now: Timestamp) {
        let mut before = mem::take(&mut self.pods);
        for mut watched in pods.cloned() {
            let uid = watched.pod.uid.clone().unwrap_or_default();
            let noticed = before.remove(&uid).and_then(|(was, _)| was.pod.finished_at);
            if watched.has_ended {
                watched.pod.finished_at = watched.pod.finished_at.or(noticed).or(Some(now));
            }
            self.pods.insert(uid, (watched, None));
        }
        for (uid, (mut watched, deleted_at)) in before {
            watched.has_ended = true;
            watched.pod.finished_at.get_or_insert(now);
            self.pods.insert(uid, (watched, deleted_at.or(Some(now))));
        }
        self.forget_deleted(now);
    }

    /// Not while another source has the pod: that one's poorer description would take over.
    fn forget_deleted(&mut self, now: Timestamp) {
        self.pods.retain(|uid, (_, deleted_at)| {
            deleted_at.is_none_or(|at| now.0 - at.0 < KEEP_DELETED_US)
                || self.listed.iter().any(|entry| entry.uid.as_ref() == Some(uid))
                || self.folders.iter().any(|folder| folder.uid == *uid)
        });
    }

    /// The pods of a namespace that was deleted keep its labels.
    pub fn set_namespaces<'a>(&mut self, namespaces: impl Iterator<Item = &'a (String, Labels)>) {
        let used: HashSet<_> =
            self.pods.values().map(|(watched, _)| &watched.pod.namespace).collect();
        self.namespaces.retain(|name, _| used.contains(name));
        self.namespaces.extend(namespaces.cloned());
    }

    /// All that the kubelet lists with a GPU.
    pub fn set_holdings(&mut self, mut holdings: Vec<Holding>) {
        self.problems.report(Topic::Kubelet, None);
        self.listings += 1;
        // The kubelet's own order is random.
        holdings.sort_by(|a, b| name_of(a).cmp(&name_of(b)));
        let mut before = mem::take(&mut self.listed);
        for holding in holdings {
            let mut entry = match before.iter().position(|entry| entry.holding == holding) {
                Some(index) => before.remove(index),
                None => self.newcomer(holding),
            };
            let uid = self.identify(&entry).or(entry.uid.clone());
            if entry.uid.is_some() && entry.uid != uid {
                (entry.since, entry.is_superseded) = (self.listings, false);
            }
            self.listed.push(Listed { uid, ..entry });
        }
        self.listed_ns = clock::now_ns();
        self.forget_deleted(Timestamp::now());
    }

    fn newcomer(&self, holding: Holding) -> Listed {
        // A StatefulSet uses a name again, and a watch that is down does not show the new pod.
        let is_unseen = self.listings > 1 && !self.is_watching();
        let ended = self.named(&holding).filter(|watched| is_unseen && watched.has_ended);
        let predecessors = ended.filter_map(|watched| watched.pod.uid.clone()).collect();
        let (since, unlisted_ns) = (self.listings, self.listed_ns);
        Listed { holding, since, unlisted_ns, uid: None, predecessors, is_superseded: false }
    }

    fn is_watching(&self) -> bool {
        self.problems.has_answered(Topic::Pods) && !self.problems.has(Topic::Pods)
    }

    fn named(&self, holding: &Holding) -> impl Iterator<Item = &Watched> {
        let pods = self.pods.values().map(|(watched, _)| watched);
        pods.filter(|Watched { pod, .. }| {
            pod.name == holding.name && pod.namespace == holding.namespace
        })
    }

    fn folder(&self, uid: &str) -> Option<&LogFolder> {
        self.folders.iter().find(|folder| folder.uid == uid)
    }

    /// The UID of the latest pod of that name.
    fn identify(&self, Listed { holding, predecessors, .. }: &Listed) -> Option<String> {
        let watched =
            self.named(holding).filter_map(|watched| Some((watched.pod.uid.as_ref()?, watched)));
        let watched = watched.filter(|(uid, _)| !predecessors.contains(uid));
        let watched = watched.max_by_key(|(_, watched)| (!watched.has_ended, watched.created_at));
        let is_unseen_namesake = |folder: &&LogFolder| {
            (folder.name == holding.name && folder.namespace == holding.namespace)
                && !self.pods.contains_key(&folder.uid)
        };
        let folder =
            self.folders.iter().filter(is_unseen_namesake).max_by_key(|folder| folder.made_at);
        let Some((uid, watched)) = watched else { return Some(folder?.uid.clone()) };
        // A watch can hang unnoticed, and a folder can outlast its pod.
        let is_later = |folder: &&LogFolder| match self.folder(uid) {
            Some(own) => folder.made_at > own.made_at,
            None => !self.is_watching() && Some(folder.made_at) > watched.created_at,
        };
        Some(folder.filter(is_later).map_or(uid, |folder| &folder.uid).clone())
    }

    fn standing(&self, entry: &Listed) -> Standing {
        // Only one pod has a name at a time.
        let is_successor = |other: &Listed| {
            other.unlisted_ns > entry.unlisted_ns
                && name_of(&other.holding) == name_of(&entry.holding)
        };
        if self.listed.iter().any(is_successor) {
            return Standing { has_ended: true, ..Standing::default() };
        }
        let Some(uid) = &entry.uid else { return Standing::default() };
        let watched = self.pods.get(uid).map(|(watched, _)| watched);
        let made_at = self.folder(uid).map(|folder| folder.made_at);
        Standing {
            has_ended: watched.is_some_and(|watched| watched.has_ended),
            is_confirmed: self.is_watching() && watched.is_some_and(|watched| !watched.has_ended),
            started_at: made_at.or(watched.and_then(|w| w.pod.started_at.or(w.created_at))),
        }
    }

    /// Whether each source that is needed `has_spoken`.
    fn have_all(&self, has_spoken: impl Fn(&Problems, Topic) -> bool) -> bool {
        let mut offers = self.listed.iter().flat_map(|entry| &entry.holding.offers);
        let slices =
            offers.any(|offer| matches!(offer, Offer::Claimed(_))).then_some(Topic::Slices);
        let has_spoken = |topic| has_spoken(&self.problems, topic);
        has_spoken(Topic::Kubelet)
            && (self.problems.has(Topic::Client)
                || WATCHES.into_iter().chain(slices).all(has_spoken))
    }

    pub fn is_settled(&self) -> bool {
        self.have_all(Problems::is_judged)
    }

    pub fn snapshot(&mut self) -> Snapshot {
        // A UID that is known changes only with a new listing: while the kubelet is down, a new
        // pod of the same name must not inherit the old one's devices.
        for index in 0..self.listed.len() {
            if self.listed[index].uid.is_none() {
                self.listed[index].uid = self.identify(&self.listed[index]);
            }
        }
        let mut pods: Vec<_> = self.pods.values().map(|(watched, _)| watched.pod.clone()).collect();
        let unseen = self.folders.iter().filter(|folder| !self.pods.contains_key(&folder.uid));
        pods.extend(unseen.map(|folder| Pod {
            labels: vec![("pod_uid".into(), folder.written_uid.clone())],
            started_at: Some(folder.made_at),
            ..undescribed(&folder.namespace, &folder.name, Some(&folder.uid))
        }));
        // Pods that are bound to the name show that it is right.
        let has_no_pods = self.problems.has_answered(Topic::Pods) && self.pods.is_empty();
        self.problems.report(Topic::NodeName, self.missing_node.clone().filter(|_| has_no_pods));
        let grants = self.grants(&mut pods);
        for pod in &mut pods {
            let inherited = self.namespaces.get(&pod.namespace).into_iter().flatten().cloned();
            let place =
                [("namespace".into(), pod.namespace.clone()), ("pod".into(), pod.name.clone())];
            let labels: BTreeMap<_, _> =
                inherited.chain(pod.labels.drain(..)).chain(place).collect();
            pod.labels = labels.into_iter().collect();
        }
        Snapshot {
            is_ready: self.has_waited || self.have_all(Problems::has_answered),
            pods,
            grants,
            node: self.node.clone(),
            problems: self.problems.all(),
            sources: self.problems.sources(),
        }
    }

    /// Adds the pods that only the kubelet knows.
    fn grants(&mut self, pods: &mut Vec<Pod>) -> Vec<Grant> {
        let standings: Vec<_> = self.listed.iter().map(|entry| self.standing(entry)).collect();
        let verdict = grants::judge(&mut self.listed, &standings);
        let mut trouble = verdict.disputed.map(|id| {
            format!(
                "the kubelet lists {} for several pods and nothing tells which has finished, so it has \
                 an owner only while a process holds it; let the agent read pods, or their log folders",
                brief(&id)
            )
        });
        let mut units = BTreeMap::<(usize, &DeviceId), (u32, bool, u64)>::new();
        for entry in verdict.holders.into_iter().map(|index| &self.listed[index]) {
            let Listed { holding, uid, since, unlisted_ns, .. } = entry;
            // A run's id is for good, so the watch gets until the next listing to tell the UID.
            let is_fresh =
                *since == self.listings && *since > 1 && !self.problems.has(Topic::Kubelet);
            if uid.is_none() && is_fresh && self.is_watching() {
                continue;
            }
            let known = pods.iter().position(|pod| uid.is_some() && pod.uid == *uid);
            let pod = known.unwrap_or_else(|| {
                pods.push(undescribed(&holding.namespace, &holding.name, uid.as_ref()));
                pods.len() - 1
            });
            // It was given its devices before the agent asked, though its status may not say when.
            if *since == 1 {
                let watched = uid.as_ref().and_then(|uid| self.pods.get(uid));
                let created_at = watched.and_then(|(watched, _)| watched.created_at);
                pods[pod].started_at = pods[pod].started_at.or(created_at);
            }
            for offer in &holding.offers {
                let found = match offer {
                    Offer::Plugin { device, is_shared, .. } => Ok((device, *is_shared)),
                    Offer::Claimed(address) => match self.claimable.get(address) {
                        Some(device) => Ok((device, false)),
                        None if self.is_settled() && !self.problems.has(Topic::Slices) => {
                            Err(&address.1)
                        }
                        None => continue,
                    },
                    Offer::Unreadable(id) => Err(id),
                };
                match found {
                    Ok((device, is_shared)) => {
                        let (count, any_shared, _) =
                            units.entry((pod, device)).or_insert((0, false, *unlisted_ns));
                        (*count, *any_shared) = (*count + 1, *any_shared || is_shared);
                    }
                    Err(id) => drop(trouble.get_or_insert_with(|| unplaced(id))),
                }
            }
        }
        let strategy = if self.is_mps { "mps" } else { "time-slicing" };
        let grants = units.iter().map(|(&(pod, device), &(count, is_shared, unlisted_ns))| {
            let has_company = units.keys().any(|&(other, same)| other != pod && same == device);
            let sharing = (is_shared || has_company).then_some(strategy);
            Grant { pod, device: device.clone(), units: count, sharing, unlisted_ns }
        });
        let grants = grants.collect();
        if self.has_waited || self.have_all(Problems::has_answered) {
            self.problems.report(Topic::Devices, trouble);
        }
        grants
    }
}

fn name_of(holding: &Holding) -> (&str, &str) {
    (&holding.namespace, &holding.name)
}

fn undescribed(namespace: &str, name: &str, uid: Option<&String>) -> Pod {
    let (uid, workload) = (uid.cloned(), workload::guess(name));
    Pod { uid, namespace: namespace.into(), name: name.into(), workload, ..Pod::default() }
}

fn unplaced(id: &str) -> String {
    format!(
        "cannot tell which GPU the kubelet means by {}, so it has an owner only while a process \
         holds it; use NVIDIA's or GKE's device plugin, or a DRA driver that publishes UUIDs",
        brief(id)
    )
}

#[cfg(test)]
mod tests;
