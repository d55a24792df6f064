//! The name that a pod's work keeps from one pod to the next, from the pod alone: following its
//! owners upwards would take rights to every kind of controller.

use kube::core::ObjectMeta;
pub use whyidle_metrics::pod::guess;
use whyidle_metrics::pod::{is_random, is_schedule, without};

pub const AIRFLOW: [&str; 2] = ["dag_id", "task_id"];
/// Labels by which a controller above the pod's owner names itself, and its kind.
const NAMING_LABELS: [(&str, &str); 8] = [
    ("serving.kserve.io/inferenceservice", "InferenceService"),
    ("serving.knative.dev/service", "KnativeService"),
    ("workflows.argoproj.io/cron-workflow", "CronWorkflow"),
    ("jobset.sigs.k8s.io/jobset-name", "JobSet"),
    ("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet"),
    ("training.kubeflow.org/job-name", ""),
    ("sparkoperator.k8s.io/app-name", "SparkApplication"),
    ("spark-app-name", "SparkApplication"),
];
const TEMPLATE_HASHES: [(&str, &str); 2] =
    [("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout")];

/// The workload, and its controller's kind.
pub fn of(pod: &ObjectMeta) -> (String, Option<String>) {
    let label = |key: &str| pod.labels.as_ref()?.get(key).filter(|value| !value.is_empty());
    let owners = pod.owner_references.as_deref().unwrap_or_default();
    let owner = owners.iter().find(|owner| owner.controller == Some(true)).or(owners.first());
    let owners_kind = owner.map(|owner| owner.kind.clone());
    if let [Some(dag), Some(task)] = AIRFLOW.map(label) {
        return (format!("{dag}.{task}"), owners_kind);
    }
    if let Some((name, kind)) =
        NAMING_LABELS.iter().find_map(|(key, kind)| Some((label(key)?, kind)))
    {
        return (name.clone(), if kind.is_empty() { owners_kind } else { Some((*kind).into()) });
    }
    let own_name = pod.name.as_deref().unwrap_or_default();
    let Some(owner) = owner else {
        let stem = pod.generate_name.as_deref().unwrap_or_default().trim_end_matches(['-', '.']);
        return (if stem.is_empty() { own_name } else { stem }.into(), None);
    };
    let (name, kind) = (owner.name.as_str(), owner.kind.as_str());
    let above = match kind {
        "ReplicaSet" => TEMPLATE_HASHES.iter().find_map(|(key, kind)| {
            Some((without(name, |end| Some(end) == label(key).map(|hash| &**hash))?, *kind))
        }),
        "Job" => without(name, is_schedule).map(|name| (name, "CronJob")),
        "Workflow" => {
            without(name, |end| is_schedule(end) || is_random(end, 5)).map(|name| (name, kind))
        }
        "RayCluster" => without(name, |end| is_random(end, 5))
            .map(|name| (name.strip_suffix("-raycluster").unwrap_or(name), kind)),
        // A static pod is named NAME-NODE.
        "Node" => {
            let stem = own_name.strip_suffix(name).and_then(|stem| stem.strip_suffix('-'));
            Some((stem.unwrap_or(own_name), kind))
        }
        _ => None,
    };
    let (name, kind) = above.unwrap_or((name, kind));
    (name.into(), Some(kind.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_is_named_for_its_topmost_controller() {
        let airflow = json!({"dag_id": "etl", "task_id": "embed"});
        for (owner, labels, workload, controller) in [
            (
                "ReplicaSet/web-5d8f7c9b4",
                json!({"pod-template-hash": "5d8f7c9b4"}),
                "web",
                "Deployment",
            ),
            ("ReplicaSet/web-6c", json!({"rollouts-pod-template-hash": "6c"}), "web", "Rollout"),
            ("ReplicaSet/web-v2", json!({"pod-template-hash": "other"}), "web-v2", "ReplicaSet"),
            ("StatefulSet/db-2", json!({}), "db-2", "StatefulSet"),
            ("DaemonSet/warm", json!({}), "warm", "DaemonSet"),
            ("Job/train-20261225", json!({}), "train-20261225", "Job"),
            ("Job/nightly-29970720", json!({}), "nightly", "CronJob"),
            (
                "Job/llm-workers-0",
                json!({"jobset.sigs.k8s.io/jobset-name": "llm"}),
                "llm",
                "JobSet",
            ),
            ("Job/mpi-launcher", json!({"training.kubeflow.org/job-name": "mpi"}), "mpi", "Job"),
            ("PyTorchJob/bert", json!({}), "bert", "PyTorchJob"),
            ("Workflow/render-x7k2p", json!({}), "render", "Workflow"),
            ("Workflow/render-video", json!({}), "render-video", "Workflow"),
            ("RayCluster/tune-raycluster-9zq4w", json!({}), "tune", "RayCluster"),
            ("Node/node-1", json!({}), "own", "Node"),
            ("Job/ignored", airflow, "etl.embed", "Job"),
        ] {
            let (kind, name) = owner.split_once('/').unwrap();
            let owners = json!([
                {"apiVersion": "v1", "kind": "ConfigMap", "name": "decoy", "uid": "1"},
                {"apiVersion": "v1", "kind": kind, "name": name, "uid": "2", "controller": true},
            ]);
            let pod = json!({"name": "own-node-1", "labels": labels, "ownerReferences": owners});
            let found = of(&serde_json::from_value(pod).unwrap());
            assert_eq!(found, (workload.into(), Some(controller.into())), "{owner}");
        }
        let bare = |pod| of(&serde_json::from_value(pod).unwrap());
        assert_eq!(
            bare(json!({"name": "try-x7k2p", "generateName": "try-"})),
            ("try".into(), None)
        );
        assert_eq!(bare(json!({"name": "try-x7k2p"})), ("try-x7k2p".into(), None));
    }
}
