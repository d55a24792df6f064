//! The settings of the sources of owners.

use std::path::PathBuf;

use super::{Key, Value, path, put};
use crate::owners::inventory::Order;
use crate::owners::kubernetes::{AllowList, Mode};

const KUBERNETES_MODES: &[(&str, Mode)] =
    &[("auto", Mode::Auto), ("on", Mode::On), ("off", Mode::Off)];
const ORDERS: &[(&str, Order)] = &[("index", Order::Index), ("minor", Order::Minor)];

pub const KEYS: &[Key] = &[
    Key {
        name: "kubernetes.mode",
        flag: "",
        meaning: "Whether to find [pods](kubernetes.md): `on`, `off`, or `auto` for on a Kubernetes node",
        // YAML, and so Helm, turns `on` and `off` into booleans.
        set: |config, value| {
            let switched = value.switch().map(|is_on| if is_on { Mode::On } else { Mode::Off });
            put(&mut config.kubernetes.mode, switched.or_else(|_| value.choice(KUBERNETES_MODES))?)
        },
        get: |config| Value::naming(config.kubernetes.mode, KUBERNETES_MODES),
    },
    Key {
        name: "kubernetes.kubeconfig",
        flag: "",
        meaning: "The kubeconfig. By default `KUBECONFIG`, else the pod's service account",
        set: |config, value| put(&mut config.kubernetes.kubeconfig, Some(value.path()?)),
        get: |config| path(config.kubernetes.kubeconfig.as_ref()),
    },
    Key {
        name: "kubernetes.node_name",
        flag: "",
        meaning: "This node's name in the cluster. By default `NODE_NAME`, else `host`",
        set: |config, value| put(&mut config.kubernetes.node_name, Some(node_name(value.text()?)?)),
        get: |config| config.kubernetes.node_name.clone().map(Value::Text),
    },
    Key {
        name: "kubernetes.kubelet_socket",
        flag: "",
        meaning: "The kubelet's pod-resources socket. By default, it is [searched for](kubernetes.md#settings)",
        set: |config, value| put(&mut config.kubernetes.kubelet_socket, Some(socket(value)?)),
        get: |config| path(config.kubernetes.kubelet_socket.as_ref()),
    },
    Key {
        name: "kubernetes.pod_logs_dir",
        flag: "",
        meaning: "The kubelet's log folders, whose names identify pods while the API server cannot",
        set: |config, value| put(&mut config.kubernetes.pod_logs_dir, value.path()?),
        get: |config| path(Some(&config.kubernetes.pod_logs_dir)),
    },
    Key {
        name: "kubernetes.labels",
        flag: "",
        meaning: "The labels of pods and namespaces to store. A key may end in `*`; a variable has commas between keys",
        set: |config, value| put(&mut config.kubernetes.labels, AllowList::new(value.list()?)?),
        get: |config| Some(Value::List(config.kubernetes.labels.keys().into())),
    },
    Key {
        name: "kubernetes.node_labels",
        flag: "",
        meaning: "The same for the node's labels, which become the host's",
        set: |config, value| {
            put(&mut config.kubernetes.node_labels, AllowList::new(value.list()?)?)
        },
        get: |config| Some(Value::List(config.kubernetes.node_labels.keys().into())),
    },
    Key {
        name: "slurm.enabled",
        flag: "",
        meaning: "Read [Slurm jobs'](scope.md#slurm) names, accounts and GPUs from their environment",
        set: |config, value| put(&mut config.slurm.is_enabled, value.switch()?),
        get: |config| Some(Value::Switch(config.slurm.is_enabled)),
    },
    Key {
        name: "slurm.gpu_order",
        flag: "",
        meaning: "How Slurm numbers GPUs: by NVML's `index`, as with `AutoDetect`, or by the `minor` of `/dev/nvidiaN`",
        set: |config, value| put(&mut config.slurm.gpu_order, value.choice(ORDERS)?),
        get: |config| Value::naming(config.slurm.gpu_order, ORDERS),
    },
    Key {
        name: "docker.enabled",
        flag: "",
        meaning: "Ask [Docker or Podman](scope.md#docker-and-podman) for containers' names, labels and GPUs",
        set: |config, value| put(&mut config.docker.is_enabled, value.switch()?),
        get: |config| Some(Value::Switch(config.docker.is_enabled)),
    },
    Key {
        name: "docker.socket",
        flag: "",
        meaning: "The engine's Unix socket. By default, `/var/run/docker.sock` and `/run/podman/podman.sock`",
        set: |config, value| put(&mut config.docker.socket, Some(socket(value)?)),
        get: |config| path(config.docker.socket.as_ref()),
    },
    Key {
        name: "docker.labels",
        flag: "",
        meaning: "The labels of containers to store, given as for `kubernetes.labels`",
        set: |config, value| put(&mut config.docker.labels, AllowList::new(value.list()?)?),
        get: |config| Some(Value::List(config.docker.labels.keys().into())),
    },
];

fn socket(value: &Value) -> Result<PathBuf, String> {
    match value.text().unwrap_or_default().split_once("://") {
        Some(("unix", path)) => Value::Text(path.into()).path(),
        Some(_) => Err("give a Unix socket's path".into()),
        None => value.path(),
    }
}

fn node_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_name = (1..=253).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    is_name.then(|| name.into()).ok_or("give a name that `kubectl get nodes` lists".into())
}
