//! One test's node in the shared cluster: its objects, its kubelet and its pods' processes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use serde_json::{Value, json};
use whyidle_testkit::cgroup::Cgroup;
use whyidle_testkit::{ApiServer, skip};

use crate::agent::{Agent, Job, words};
use crate::bench::Bench;
use crate::kubelet::Kubelet;

/// The account in docs/kubernetes.md.
pub const AGENT: &str = "system:serviceaccount:whyidle:whyidle-agent";
/// Users with less than that account has: their verbs, and the resources that they have them on.
pub const LIMITED: [(&str, &[&str], &[&str]); 3] = [
    ("no-pods", &["list", "watch"], &["nodes", "namespaces"]),
    ("only-pods", &["list", "watch"], &["pods"]),
    ("no-watch", &["list"], &["pods", "nodes", "namespaces"]),
];
pub const GPU: &str = "nvidia.com/gpu";

/// With the manual's own RBAC. `None` after a skip.
pub fn api_server() -> Option<&'static ApiServer> {
    static RIGHTS: Once = Once::new();
    let api = ApiServer::shared(&[AGENT, LIMITED[0].0, LIMITED[1].0, LIMITED[2].0])?;
    RIGHTS.call_once(|| {
        let manual = include_str!("../../docs/kubernetes.md");
        let (_, rest) = manual.split_once("## Rights").unwrap().1.split_once("```yaml\n").unwrap();
        api.kubectl(&["create", "namespace", "whyidle"], "");
        api.kubectl(&["create", "-f", "-"], rest.split_once("```").unwrap().0);
        let version = "rbac.authorization.k8s.io/v1";
        let roles = LIMITED.iter().flat_map(|(name, verbs, resources)| {
            let rules = json!([{"apiGroups": [""], "resources": resources, "verbs": verbs}]);
            [
                json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
                json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": name},
                       "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": name}]}),
            ]
        });
        create(api, &roles.collect::<Vec<_>>());
    });
    Some(api)
}

/// Returns the objects' UIDs.
pub fn create(api: &ApiServer, objects: &[Value]) -> Vec<String> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let arguments = ["create", "--validate=false", "-f", "-", "-o", "jsonpath={.metadata.uid} "];
    api.kubectl(&arguments, &list).split_whitespace().map(String::from).collect()
}

pub struct Node<'a> {
    pub api: &'static ApiServer,
    pub bench: &'a Bench,
    /// Also of a namespace.
    pub name: &'static str,
    pub kubelet: Kubelet,
}

#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Fields drop in order: a cgroup must be empty to go.
pub struct Container {
    pub job: Job,
    _cgroups: Vec<Cgroup>,
}

impl<'a> Node<'a> {
    /// Its kubelet has not started.
    pub fn new(api: &'static ApiServer, bench: &'a Bench, name: &'static str) -> Self {
        let labels = json!({
            "node.kubernetes.io/instance-type": "g5.xlarge", "topology.kubernetes.io/region": "us-east-1",
            "karpenter.sh/capacity-type": "spot", "karpenter.sh/nodepool": "gpu", "secret": "hunter2",
        });
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
                          "spec": {"providerID": "aws:///us-east-1a/i-0abc"}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace",
                               "metadata": {"name": name, "labels": {"team": "tenants"}}});
        create(api, &[node, namespace]);
        fs::create_dir(bench.path("pods")).unwrap();
        Self { api, bench, name, kubelet: Kubelet::new(&bench.path("kubelet.sock")) }
    }

    /// Bound to this node, and pending. Each has a name, and more metadata.
    pub fn pods<const N: usize>(&self, pods: [(&str, Value); N]) -> [Pod; N] {
        let objects = pods.clone().map(|(name, mut metadata)| {
            (metadata["name"], metadata["namespace"]) = (name.into(), self.name.into());
            let container = json!({"name": "main", "image": "none", "env": [{"name": "A", "value": "hunter2"}]});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata,
                   "spec": {"nodeName": self.name, "containers": [container]}})
        });
        let mut uids = create(self.api, &objects).into_iter();
        pods.map(|(name, _)| Pod {
            namespace: self.name.into(),
            name: name.into(),
            uid: uids.next().unwrap(),
        })
    }

    pub fn set_phase(&self, pod: &Pod, phase: &str) {
        self.set_status(pod, json!({"phase": phase}));
    }

    pub fn set_status(&self, pod: &Pod, status: Value) {
        let patch = json!({"status": status}).to_string();
        let place = ["patch", "pod", &pod.name, "-n", &pod.namespace, "--subresource=status"];
        self.api.kubectl(&[&place[..], &["--type=merge", "-p", &patch]].concat(), "");
    }

    pub fn kubectl(&self, line: &str) {
        self.api.kubectl(&Vec::from_iter(line.split(' ').chain(["-n", self.name])), "");
    }

    pub fn give(&self, pod: &Pod, containers: &[Vec<u8>]) {
        self.kubelet.list(&pod.namespace, &pod.name, containers);
    }

    pub fn make_log_folder(&self, Pod { namespace, name, uid }: &Pod) {
        fs::create_dir(self.bench.path("pods").join(format!("{namespace}_{name}_{uid}"))).unwrap();
    }

    /// Runs a workload on an installed GPU, in the cgroup that containerd would give it.
    pub fn run(
        &self,
        pod: &Pod,
        python: &Path,
        gpu: u32,
        line: &[&str],
        seconds: u32,
    ) -> Container {
        let cgroups = pod.cgroups(&pod.uid.replace('-', "").repeat(2));
        let visible = ["env".into(), format!("CUDA_VISIBLE_DEVICES={gpu}").into()];
        let launcher = [&cgroups[0].launcher()[..], &visible].concat();
        Container {
            job: self.bench.job(&words(&launcher), python, line, seconds),
            _cgroups: cgroups,
        }
    }

    /// Points a command at this node's servers alone. `port` is the API server's, or a relay's.
    pub fn aim(&self, command: &mut Command, user: &str, port: u16) {
        let kubeconfig = self.bench.path(&format!("kubeconfig-{user}-{port}").replace(':', "-"));
        fs::write(&kubeconfig, self.api.kubeconfig(user, port)).unwrap();
        command.env_remove("WHYIDLE_KUBERNETES_MODE").env_remove("KUBERNETES_SERVICE_HOST");
        command.env("KUBECONFIG", kubeconfig).env("NODE_NAME", self.name);
        command.env("WHYIDLE_KUBERNETES_KUBELET_SOCKET", self.bench.path("kubelet.sock"));
        command.env("WHYIDLE_KUBERNETES_POD_LOGS_DIR", self.bench.path("pods"));
    }

    pub fn agent(&self, config: &str, port: u16) -> Agent {
        let mut command = self.bench.agent_command(&[], config);
        self.aim(&mut command, AGENT, port);
        self.bench.start_agent(&mut command)
    }
}

impl Pod {
    pub fn run(&self) -> String {
        format!("{}@{}", self.name, &self.uid[..8])
    }

    /// Of one of its containers, the innermost first.
    pub fn cgroups(&self, container_id: &str) -> Vec<Cgroup> {
        let mut cgroups = vec![Cgroup::create("pids", "").unwrap()];
        for name in [
            "kubepods.slice".into(),
            "kubepods-burstable.slice".into(),
            format!("kubepods-burstable-pod{}.slice", self.uid.replace('-', "_")),
            format!("cri-containerd-{container_id}.scope"),
        ] {
            cgroups.insert(0, cgroups[0].child(&name));
        }
        cgroups
    }
}

pub fn owned_by(kind: &str, name: &str, labels: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true});
    json!({"ownerReferences": [owner], "labels": labels})
}

pub fn can_make_cgroups() -> bool {
    let can = Cgroup::create("pids", "").is_some();
    if !can {
        skip("needs a writable pids cgroup");
    }
    can
}

#[track_caller]
pub fn wait_for_runs(agent: &Agent, count: usize) {
    agent.wait_for("whyidle_agent_runs", |runs| runs == count as f64);
}

#[track_caller]
pub fn wait_for_source(agent: &Agent, source: &str, is_up: bool) {
    let series = format!(r#"whyidle_agent_source_up source="{source}""#);
    agent.wait_for(&series, |value| value == f64::from(is_up));
}
