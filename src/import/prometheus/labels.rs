//! What the labels of a series say of its host and its owner.

use std::collections::BTreeMap;

const SEPARATOR: char = '\0';
const NODE: [&str; 6] =
    ["node", "exported_node", "kubernetes_node", "node_name", "nodename", "host"];
const POD: [&str; 3] = ["pod", "pod_name", "kubernetes_pod_name"];
/// Prometheus renames a label that the scraped target has too.
const EXPORTED_POD: [&str; 2] = ["exported_pod", "exported_pod_name"];
const TEAM: [&str; 3] = ["exported_team", "label_team", "team"];
const NAMESPACE: [&str; 5] = [
    "exported_namespace",
    "exported_pod_namespace",
    "pod_namespace",
    "namespace",
    "kubernetes_namespace",
];

/// Names and values by turns, in one string: a map would take five times the memory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(Box<str>);

/// Whom a GPU was given to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// These two as the agent would name them.
    pub run: String,
    pub kind: &'static str,
    pub workload: String,
    pub labels: Vec<(&'static str, String)>,
}

impl Labels {
    /// To Prometheus, an empty label is no label.
    pub fn new(pairs: &BTreeMap<String, String>) -> Self {
        let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
        let words = pairs.flat_map(|(name, value)| [name, value]);
        let words = words.map(|word| format!("{}{SEPARATOR}", word.replace(SEPARATOR, "\u{fffd}")));
        Self(words.collect())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut words = self.0.split(SEPARATOR);
        let mut pairs = std::iter::from_fn(|| words.next().zip(words.next()));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    /// The exporter gives the name of its container, unless it is told that of the node.
    pub fn host(&self) -> Option<&str> {
        let is_container = |name: &str| {
            is_exporter(name) || (name.len() == 12 && name.chars().all(|c| c.is_ascii_hexdigit()))
        };
        let own = self.first(&["Hostname", "hostname"]);
        own.filter(|name| !is_container(name)).or_else(|| self.first(&NODE))
    }

    /// The host and port that were scraped.
    pub fn address(&self) -> Option<(&str, Option<u16>)> {
        let instance = self.first(&["exported_instance", "instance"])?;
        let split = instance.rsplit_once(':');
        let split = split.and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        Some(split.unwrap_or((instance, None)))
    }

    pub fn job(&self) -> &str {
        self.get("job").unwrap_or_default()
    }

    pub fn has_exported_pod(&self) -> bool {
        self.first(&EXPORTED_POD).is_some()
    }

    /// Whether the team is from a label that the scrape may have given to all of the exporter's series.
    pub fn has_doubtful_team(&self) -> bool {
        self.has_exported_pod()
            && TEAM.iter().find(|name| self.get(name).is_some()) == Some(&"team")
    }

    /// For a series of dcgm-exporter's, whose `pod` is often the exporter's own. It always is where
    /// the same job `exports_pods`.
    pub fn gpu_owner(&self, exports_pods: bool) -> Option<Owner> {
        let is_own = |pod: &str| {
            let service = self.get("service").and_then(|service| pod.strip_prefix(service));
            exports_pods
                || is_exporter(pod)
                || self.get("container").is_some_and(is_exporter)
                || service.is_some_and(|rest| rest.len() == "-x7k2p".len())
        };
        let mut pods = POD.iter().filter_map(|name| self.get(name));
        let pod = self.first(&EXPORTED_POD).or_else(|| pods.find(|pod| !is_own(pod)));
        pod.map(|pod| self.pod(pod)).or_else(|| self.slurm_job())
    }

    /// For a series of a model server's.
    pub fn own_pod(&self) -> Option<Owner> {
        self.first(&EXPORTED_POD).or_else(|| self.first(&POD)).map(|pod| self.pod(pod))
    }

    fn pod(&self, pod: &str) -> Owner {
        let namespace = self.first(&NAMESPACE);
        let labels = [("namespace", namespace), ("team", self.first(&TEAM))];
        let labels = labels.into_iter().filter_map(|(key, value)| Some((key, value?.into())));
        Owner {
            run: namespace.map_or(pod.into(), |namespace| format!("{pod}@{namespace}")),
            kind: "pod",
            workload: whyidle_metrics::pod::guess(pod),
            labels: labels.collect(),
        }
    }

    fn slurm_job(&self) -> Option<Owner> {
        let id = self.get("hpc_job")?;
        let run = format!("slurm-{id}");
        Some(Owner {
            workload: run.clone(),
            run,
            kind: "slurm",
            labels: vec![("job_id", id.into())],
        })
    }
}

/// Not `dcgmproftester`, which is a workload.
fn is_exporter(name: &str) -> bool {
    name.contains("dcgm-exporter") || name.starts_with("nvidia-dcgm")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> Labels {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        Labels::new(&pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn the_exporters_own_pod_owns_nothing() {
        for (text, exports_pods, run) in [
            ("pod=a namespace=n", false, Some("a@n")),
            ("pod=e namespace=ops exported_pod=a exported_namespace=n", true, Some("a@n")),
            ("pod=a namespace=ops exported_namespace=n", false, Some("a@n")),
            ("pod=dcgm-exporter-x namespace=ops pod_name=a pod_namespace=n", false, Some("a@n")),
            ("pod=dcgmproftester", false, Some("dcgmproftester")),
            ("pod=dcgm-exporter-x hpc_job=42", false, Some("slurm-42")),
            ("pod=e namespace=ops exported_pod=", true, None),
            ("pod=nvidia-dcgm-exporter-wqqqn", false, None),
            ("pod=e container=dcgm-exporter", false, None),
            ("pod=gpu-metrics-wqqqn service=gpu-metrics", false, None),
        ] {
            let owner = labels(text).gpu_owner(exports_pods);
            assert_eq!(owner.map(|owner| owner.run).as_deref(), run, "{text}");
        }
    }

    #[test]
    fn a_containers_name_is_no_host() {
        for (text, host) in [
            ("Hostname=a node=b", Some("a")),
            ("hostname=a", Some("a")),
            ("Hostname=dcgm-exporter-x kubernetes_node=b", Some("b")),
            ("Hostname=3f9c2ab41d07 instance=c:9400", None),
        ] {
            assert_eq!(labels(text).host(), host, "{text}");
        }
        assert_eq!(labels("instance=[::1]:9400").address(), Some(("[::1]", Some(9400))));
    }
}
