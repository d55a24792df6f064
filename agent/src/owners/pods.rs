//! Matches the pods that Kubernetes tells of with the pods' cgroups on this host.

use std::collections::HashMap;
use std::sync::Arc;

use super::inventory::{Device, Inventory};
use super::kubernetes::{Pod, Snapshot};
use super::{Claim, Holder, Owner, Process, Profile};

#[derive(Default)]
pub struct Pods {
    snapshot: Arc<Snapshot>,
    /// Places in the snapshot's pods.
    by_uid: HashMap<String, usize>,
    by_container: HashMap<String, usize>,
    /// By namespace and name, the UIDs that were inferred from who holds a pod's GPU.
    joined: HashMap<(String, String), String>,
}

impl Pods {
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn is_ready(&self) -> bool {
        self.snapshot.is_ready
    }

    pub fn is_news(&self, snapshot: &Arc<Snapshot>) -> bool {
        !Arc::ptr_eq(&self.snapshot, snapshot)
    }

    pub fn update(&mut self, snapshot: Arc<Snapshot>) {
        if !self.is_news(&snapshot) {
            return;
        }
        self.snapshot = snapshot;
        let pods = &self.snapshot.pods;
        let uids = pods.iter().enumerate().filter_map(|(at, pod)| Some((pod.uid.clone()?, at)));
        self.by_uid = uids.collect();
        let containers = |at: usize| pods[at].container_ids.iter().map(move |id| (id.clone(), at));
        self.by_container = self.by_uid.values().copied().flat_map(containers).collect();
        self.joined.retain(|key, uid| {
            let is_listed = pods.iter().any(|pod| pod.uid.is_none() && key_of(pod) == *key);
            is_listed && !self.by_uid.contains_key(uid)
        });
    }

    /// Without the API server, a pod has a name at the kubelet and a UID in its cgroup, and nothing
    /// links them. But a device's only grantee is the one pod that holds it.
    pub fn join(
        &mut self,
        found: &HashMap<Owner, Vec<Process>>,
        holders: &HashMap<String, Vec<Holder>>,
        inventory: &Inventory,
    ) {
        let Snapshot { pods, grants, .. } = &*self.snapshot;
        if grants.iter().all(|grant| pods[grant.pod].uid.is_some()) {
            return;
        }
        let targets = |id| inventory.resolve(&Device::Id(id));
        let given: Vec<_> = grants
            .iter()
            .flat_map(|grant| targets(grant.device.clone()).into_iter().map(|to| (grant.pod, to)))
            .collect();
        let owner_of = |pid: i32| {
            let has_it = |processes: &[Process]| processes.iter().any(|one| one.pid == pid);
            found.iter().find(|(_, processes)| has_it(processes)).map(|(owner, _)| owner)
        };
        for (at, target) in given.iter().filter(|(at, _)| pods[*at].uid.is_none()) {
            let key = key_of(&pods[*at]);
            // A StatefulSet's next pod has the same name.
            let lives = |uid: &String| found.contains_key(&Owner::Pod(uid.clone()));
            if self.joined.get(&key).is_some_and(lives)
                || given.iter().any(|(other, same)| other != at && same == target)
            {
                continue;
            }
            let on_card = holders.get(&target.gpu_uuid).into_iter().flatten();
            let on_it = on_card.filter(|(_, slice)| *slice == target.mig_uuid);
            let mut owners = on_it.map(|(pid, _)| owner_of(*pid));
            if let Some(first @ Some(Owner::Pod(uid))) = owners.next()
                && owners.all(|other| other == first)
                && !self.by_uid.contains_key(uid)
                && !self.joined.values().any(|taken| taken == uid)
            {
                self.joined.insert(key, uid.clone());
            }
        }
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.by_uid.contains_key(uid)
    }

    pub fn with_uid(&self, uid: &str) -> Option<&Pod> {
        self.by_uid.get(uid).map(|at| &self.snapshot.pods[*at])
    }

    pub fn uid_with(&self, container_id: &str) -> Option<&str> {
        self.snapshot.pods[*self.by_container.get(container_id)?].uid.as_deref()
    }

    pub fn uid_of(&self, namespace: &str, name: &str) -> Option<&str> {
        self.uid(self.named(namespace, name)?)
    }

    fn uid<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        pod.uid.as_ref().or_else(|| self.joined.get(&key_of(pod))).map(String::as_str)
    }

    /// Of the pods that have had this name, the last.
    fn named(&self, namespace: &str, name: &str) -> Option<&Pod> {
        let pods = self.snapshot.pods.iter();
        let pods = pods.filter(|pod| pod.namespace == namespace && pod.name == name);
        pods.max_by_key(|pod| (pod.finished_at.is_none(), pod.finished_at))
    }

    pub fn claims(&self) -> Vec<Claim> {
        let grants = self.snapshot.grants.iter().filter(|_| self.is_ready());
        let claims = grants.map(|grant| {
            let pod = &self.snapshot.pods[grant.pod];
            let (namespace, name) = key_of(pod);
            let listed = Owner::ListedPod { namespace, name };
            Claim {
                owner: self.uid(pod).map_or(listed, |uid| Owner::Pod(uid.into())),
                device: Device::Id(grant.device.clone()),
                units: grant.units,
                sharing: grant.sharing,
                earliest_ns: grant.unlisted_ns,
            }
        });
        claims.collect()
    }

    pub fn profile(&self, uid: &str) -> Profile {
        let joined = || {
            let ((namespace, name), _) = self.joined.iter().find(|(_, own)| *own == uid)?;
            self.named(namespace, name)
        };
        let pod = self.with_uid(uid).or_else(joined);
        let dashed = dashed(uid);
        let mut profile = match pod {
            Some(pod) => profile(pod, uid.get(..8).unwrap_or(uid)),
            None => Profile { run: format!("pod-{dashed}"), ..Profile::default() },
        };
        if !profile.labels.iter().any(|(key, _)| key == "pod_uid") {
            profile.labels.push(("pod_uid".into(), dashed));
        }
        profile
    }

    pub fn listed_profile(&self, namespace: &str, name: &str) -> Profile {
        let unknown = || Profile { run: format!("{name}@{namespace}"), ..Profile::default() };
        self.named(namespace, name).map_or_else(unknown, |pod| profile(pod, namespace))
    }
}

fn key_of(pod: &Pod) -> (String, String) {
    (pod.namespace.clone(), pod.name.clone())
}

fn profile(pod: &Pod, distinction: &str) -> Profile {
    Profile {
        run: format!("{}@{distinction}", pod.name),
        workload: Some(pod.workload.clone()).filter(|name| !name.is_empty()),
        user_name: None,
        labels: pod.labels.clone(),
        started_at: pod.started_at,
        finished_at: pod.finished_at,
    }
}

/// As `kubectl` shows it.
fn dashed(uid: &str) -> String {
    uuid::Uuid::try_parse(uid).map_or_else(|_| uid.into(), |uid| uid.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::owners::cgroup::Place;
    use crate::owners::device::DeviceId;
    use crate::owners::inventory::tests::three_cards;
    use crate::owners::kubernetes::Grant;

    const UID: &str = "0a1b2c3d4e5f60718293a4b5c6d7e8f9";
    const OTHER: &str = "ffffffffffffffffffffffffffffffff";

    /// Pods without UIDs, each with a replica of one device.
    fn listed(device: &str, names: &[&str]) -> Pods {
        let pod =
            |name: &&str| Pod { namespace: "ns".into(), name: (*name).into(), ..Pod::default() };
        let device = DeviceId::parse(device).unwrap();
        let grant =
            |pod| Grant { pod, device: device.clone(), units: 1, sharing: None, unlisted_ns: 0 };
        let (pods, grants) =
            (names.iter().map(pod).collect(), (0..names.len()).map(grant).collect());
        let mut known = Pods::default();
        known.update(Arc::new(Snapshot { is_ready: true, pods, grants, ..Snapshot::default() }));
        known
    }

    /// Holders of the card GPU-b, as their pod's UID and their slice. Returns the first grantee's UID.
    fn join(pods: &mut Pods, holders: &[(Option<&str>, &str)]) -> Option<String> {
        let (mut found, mut listed) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for ((uid, slice), pid) in holders.iter().zip(1..) {
            let process = Process { pid, start_ticks: 0, name: "a", place: &Place::Shared };
            uid.iter()
                .for_each(|uid| found.entry(Owner::Pod((*uid).into())).or_default().push(process));
            listed.push((pid, Some((*slice).to_owned())));
        }
        pods.join(&found, &[("GPU-b".into(), listed)].into(), &three_cards());
        if let Owner::Pod(uid) = &pods.claims()[0].owner { Some(uid.clone()) } else { None }
    }

    #[test]
    fn a_pod_without_a_uid_is_joined_only_to_the_one_pod_that_holds_what_it_alone_was_given() {
        let (ours, theirs) = ((Some(UID), "MIG-x"), (Some(OTHER), "MIG-x"));
        for (names, holders, is_joined) in [
            (&["a"][..], &[ours, ours, (Some(OTHER), "MIG-y")][..], true),
            (&["a"], &[], false),
            (&["a"], &[ours, theirs], false),
            (&["a"], &[ours, (None, "MIG-x")], false),
            (&["a", "b"], &[ours], false),
        ] {
            let uid = join(&mut listed("MIG-x", names), holders);
            assert_eq!(uid.as_deref(), is_joined.then_some(UID), "{names:?} {holders:?}");
        }
    }

    #[test]
    fn a_join_lasts_until_another_pod_has_taken_the_name_or_the_api_server_knows_better() {
        let pods = &mut listed("MIG-x", &["a"]);
        assert_eq!(pods.listed_profile("ns", "a").run, "a@ns");
        assert_eq!(pods.profile(UID).run, "pod-0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9");
        join(pods, &[(Some(UID), "MIG-x")]);
        assert_eq!(pods.profile(UID).run, "a@0a1b2c3d");
        assert_eq!(join(pods, &[]).as_deref(), Some(UID));
        assert_eq!(join(pods, &[(Some(OTHER), "MIG-x")]).as_deref(), Some(OTHER));

        let mut snapshot = pods.snapshot().clone();
        let (uid, container_ids) = (Some(OTHER.into()), vec!["c1".into()]);
        snapshot.pods.push(Pod { uid, container_ids, name: "intruder".into(), ..Pod::default() });
        pods.update(Arc::new(snapshot));
        assert_eq!(join(pods, &[(Some(OTHER), "MIG-x")]), None);
        assert_eq!(pods.uid_with("c1"), Some(OTHER));
    }
}
