//! What is known of this node at one moment.

use std::net::IpAddr;

use whyidle_pipeline::Timestamp;

use crate::owners::device::DeviceId;

pub type Labels = Vec<(String, String)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Kubernetes is off, or the first answers are in, or they have been waited for long enough.
    pub is_ready: bool,
    /// With or without a GPU. One that was deleted stays for a few minutes.
    pub pods: Vec<Pod>,
    /// None is of a pod that has ended.
    pub grants: Vec<Grant>,
    pub node: Node,
    /// What makes this poorer than it could be. The user has been warned of each.
    pub problems: Vec<String>,
    /// Whether `kubelet` and `kubernetes_api` are up, once each has been asked.
    pub sources: Vec<(&'static str, bool)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// As its cgroup spells it, less the separators: 32 lower-case hex digits.
    pub uid: Option<String>,
    pub container_ids: Vec<String>,
    pub namespace: String,
    pub name: String,
    pub workload: String,
    /// Those of its run, in the order of their keys.
    pub labels: Labels,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub ip: Option<IpAddr>,
    pub has_host_network: bool,
    /// Those that say how to scrape it. They are never stored.
    pub annotations: Labels,
}

/// A device that the kubelet has given to a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// An index into [`Snapshot::pods`].
    pub pod: usize,
    pub device: DeviceId,
    /// How many of the device's replicas, else 1.
    pub units: u32,
    /// `time-slicing` or `mps`.
    pub sharing: Option<&'static str>,
    /// When the kubelet last answered without it, or 0.
    pub unlisted_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The allowed ones.
    pub labels: Labels,
    pub instance_type: Option<String>,
    pub instance_id: Option<String>,
    /// `spot` or `on-demand`.
    pub capacity_type: Option<String>,
    pub region: Option<String>,
}
