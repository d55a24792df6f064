//! What is kept of a pod of the API server's.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use whyidle_pipeline::Timestamp;

use super::api::{Kind, Object};
use super::knowledge::Knowledge;
use super::problems::Topic;
use super::settings::Settings;
use super::snapshot::Pod;
use super::workload;
use crate::servers::annotations::concerns_scraping;

/// A static pod's mirror has a UID of its own. These hold the one that the kubelet uses.
const STATIC_UID: [&str; 2] = ["kubernetes.io/config.mirror", "kubernetes.io/config.hash"];

/// No valid annotation about scraping is as long.
const MAX_NOTE_CHARS: usize = 256;

pub struct Pods;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: Option<String>,
    start_time: Option<Time>,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    container_statuses: Option<Vec<Container>>,
    init_container_statuses: Option<Vec<Container>>,
    ephemeral_container_statuses: Option<Vec<Container>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    #[serde(rename = "containerID")]
    id: Option<String>,
    state: Option<State>,
}

#[derive(Clone, Debug, Deserialize)]
struct State {
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Watched {
    /// Without its namespace's labels.
    pub pod: Pod,
    pub created_at: Option<Timestamp>,
    /// True also where the status does not say when.
    pub has_ended: bool,
}

impl Kind for Pods {
    type Spec = Spec;
    type Status = Status;
    type Kept = Watched;

    const TOPIC: Topic = Topic::Pods;
    const PLURAL: &str = "pods";
    const NODE_FIELD: Option<&str> = Some("spec.nodeName");
    const LOSS: &str = "pods have no labels, and their workloads are guessed from their names";

    fn keep(object: Object<Self>, settings: &Settings) -> Watched {
        let (meta, status) = (object.metadata, object.status.unwrap_or_default());
        let (workload, controller) = workload::of(&meta);
        let (labels, notes) =
            (meta.labels.unwrap_or_default(), meta.annotations.unwrap_or_default());
        let (namespace, name) = (meta.namespace.unwrap_or_default(), meta.name.unwrap_or_default());
        let uid = meta.uid.unwrap_or_default();
        let own_uid = notes
            .contains_key(STATIC_UID[0])
            .then(|| STATIC_UID.iter().find_map(|key| plain_uid(notes.get(*key)?)));

        let mut kept: BTreeMap<_, _> = settings.labels.pick(&labels).into_iter().collect();
        let airflow = workload::AIRFLOW.map(|key| (key, labels.get(key).cloned()));
        let own = [("pod_uid", Some(uid.clone())), ("controller", controller)];
        for (key, value) in own.into_iter().chain(airflow) {
            kept.remove(key);
            kept.extend(value.map(|value| (key.to_owned(), value)));
        }

        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let containers = [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ];
        let containers = || containers.into_iter().flatten().flatten();
        // As in `containerd://ID`.
        let ids = containers().filter_map(|container| container.id.as_ref()?.rsplit('/').next());
        let ends =
            containers().filter_map(|c| time(&c.state.as_ref()?.terminated.as_ref()?.finished_at));
        let pod = Pod {
            uid: own_uid.flatten().or_else(|| plain_uid(&uid)).or(Some(uid)),
            container_ids: ids.filter(|id| !id.is_empty()).map(Into::into).collect(),
            namespace,
            name,
            workload,
            labels: kept.into_iter().collect(),
            started_at: time(&status.start_time),
            finished_at: ends.max().filter(|_| has_ended),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            has_host_network: object.spec.is_some_and(|spec| spec.host_network)
                || (status.pod_ip.is_some() && status.pod_ip == status.host_ip),
            annotations: notes
                .into_iter()
                .filter(|(key, _)| concerns_scraping(key))
                .map(|(key, value)| (key, value.chars().take(MAX_NOTE_CHARS).collect()))
                .collect(),
        };
        Watched { pod, created_at: time(&meta.creation_timestamp), has_ended }
    }

    fn store(pods: &BTreeMap<String, Watched>, _: &str, knowledge: &mut Knowledge) {
        knowledge.set_pods(pods.values(), Timestamp::now());
    }
}

/// Some runtimes give the Unix epoch for a container that never started.
fn time(time: &Option<Time>) -> Option<Timestamp> {
    Some(Timestamp(time.as_ref()?.0.as_microsecond())).filter(|time| time.0 > 0)
}

pub fn plain_uid(uid: &str) -> Option<String> {
    let digits = uid.replace('-', "").to_ascii_lowercase();
    (digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digits)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::owners::kubernetes::AllowList;

    fn kept(object: Value, settings: &Settings) -> Watched {
        Pods::keep(serde_json::from_value(object).unwrap(), settings)
    }

    #[test]
    fn a_static_pod_has_the_uid_of_its_cgroup() {
        let (hash, uid) = ("ab".repeat(16), "11111111-2222-3333-4444-555555555555");
        let uid_with = |key: &str| {
            let object = json!({"metadata": {"uid": uid, "annotations": {key: hash}}});
            kept(object, &Settings::default()).pod.uid.unwrap()
        };
        assert_eq!(uid_with(STATIC_UID[0]), hash);
        assert_eq!(uid_with(STATIC_UID[1]), uid.replace('-', ""));
    }

    #[test]
    fn a_pod_ends_with_its_last_container_and_cannot_label_itself_as_another() {
        let ended =
            |id, at| json!({"containerID": id, "state": {"terminated": {"finishedAt": at}}});
        let labels = json!({"pod_uid": "x", "controller": "x", "team": "", "tier": "gold"});
        let mut object = json!({"metadata": {"uid": "u", "labels": labels}, "spec": {"a": 1}, "status": {
            "phase": "Running",
            "initContainerStatuses": [ended("cri-o://aa", json!("1970-01-01T00:00:05Z"))],
            "containerStatuses": [ended("containerd://bb", json!("1970-01-01T00:00:09Z")), ended("", json!(null))],
        }});
        let everything = AllowList::new(vec!["*".into()]).unwrap();
        let settings = Settings { labels: everything, ..Settings::default() };
        let running = kept(object.clone(), &settings);
        assert_eq!((running.has_ended, running.pod.finished_at), (false, None));
        assert_eq!(running.pod.container_ids, ["bb", "aa"]);
        assert_eq!(json!(running.pod.labels), json!([["pod_uid", "u"], ["tier", "gold"]]));
        object["status"]["phase"] = "Failed".into();
        assert_eq!(kept(object, &settings).pod.finished_at, Some(Timestamp(9_000_000)));
    }
}
