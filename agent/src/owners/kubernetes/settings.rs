//! Whether this is a Kubernetes node, where its servers are, and which labels may leave it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::snapshot::Labels;

const SOCKET: &str = "pod-resources/kubelet.sock";
/// Upstream's, which k3s and RKE2 use too; MicroK8s's; k0s's; Mirantis's and IBM's.
const KUBELET_ROOTS: [&str; 4] = [
    "/var/lib/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/data/kubelet",
];
const LABELS: [&str; 9] = [
    "team",
    "owner",
    "project",
    "cost-center",
    "app",
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/part-of",
    "whyidle/*",
];
const POOL_LABELS: [&str; 4] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub mode: Mode,
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<String>,
    pub kubelet_socket: Option<PathBuf>,
    pub pod_logs_dir: PathBuf,
    /// Of pods and namespaces.
    pub labels: AllowList,
    pub node_labels: AllowList,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Auto,
            kubeconfig: None,
            node_name: None,
            kubelet_socket: None,
            pod_logs_dir: "/var/log/pods".into(),
            labels: AllowList::default(),
            node_labels: AllowList(LABELS.into_iter().chain(POOL_LABELS).map(Into::into).collect()),
        }
    }
}

impl Settings {
    /// KUBECONFIG alone is no sign of a node: workstations have it too.
    pub(super) fn is_on(&self) -> bool {
        match self.mode {
            Mode::On => true,
            Mode::Off => false,
            Mode::Auto => {
                (self.kubeconfig.is_some() || self.kubelet_socket.is_some())
                    || self.node_name.is_some()
                    || is_in_pod()
                    || (variable("KUBECONFIG").is_some() && variable("NODE_NAME").is_some())
                    || self.socket().exists()
            }
        }
    }

    /// A kubelet registers under the host's name in lower case.
    pub(super) fn node_name_or(&self, host_name: &str) -> String {
        let name = self.node_name.clone().or_else(|| variable("NODE_NAME")?.into_string().ok());
        name.as_deref().unwrap_or(host_name).trim().to_lowercase()
    }

    /// Looked for anew each time, as the kubelet may not have made it yet.
    pub(super) fn socket(&self) -> PathBuf {
        let usual = KUBELET_ROOTS.map(|root| Path::new(root).join(SOCKET));
        match &self.kubelet_socket {
            Some(folder) if folder.is_dir() => folder.join("kubelet.sock"),
            Some(socket) => socket.clone(),
            None => usual.iter().find(|path| path.exists()).unwrap_or(&usual[0]).clone(),
        }
    }

    /// Only those that the user named: a kubeconfig can run programs, so `~/.kube/config` is not read.
    pub(super) fn kubeconfigs(&self) -> Vec<PathBuf> {
        let listed = variable("KUBECONFIG").unwrap_or_default();
        let listed = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        self.kubeconfig.clone().map_or_else(|| listed.collect(), |path| vec![path])
    }
}

pub(super) fn is_in_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some()
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Keys of labels. One that ends in `*` stands for all that start with the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowList(Vec<String>);

impl Default for AllowList {
    fn default() -> Self {
        Self(LABELS.map(Into::into).into())
    }
}

impl AllowList {
    pub fn new(keys: Vec<String>) -> Result<Self, String> {
        let is_bad = |key: &String| {
            let stem = key.strip_suffix('*').unwrap_or(key);
            key.is_empty() || stem.contains(|c: char| "*=,;".contains(c) || c.is_whitespace())
        };
        if keys.iter().any(is_bad) {
            return Err("give one label key in each item, with `*` only at its end".into());
        }
        Ok(Self(keys))
    }

    pub fn keys(&self) -> &[String] {
        &self.0
    }

    pub fn allows(&self, key: &str) -> bool {
        let fits = |allowed: &String| {
            allowed.strip_suffix('*').map_or(allowed == key, |start| key.starts_with(start))
        };
        self.0.iter().any(fits)
    }

    /// An empty value names nobody, and would hide the namespace's.
    pub(super) fn pick(&self, labels: &BTreeMap<String, String>) -> Labels {
        let allowed = labels.iter().filter(|(key, value)| !value.is_empty() && self.allows(key));
        allowed.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}
