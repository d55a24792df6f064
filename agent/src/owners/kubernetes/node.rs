//! What is kept of this node's own object, and of the namespaces.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{Kind, Object};
use super::knowledge::Knowledge;
use super::problems::Topic;
use super::settings::Settings;
use super::snapshot::{Labels, Node};

const INSTANCE_TYPE: [&str; 2] =
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const REGION: [&str; 2] =
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];
/// Distributions that put their own name where a cloud puts the instance's type and id.
const NO_CLOUDS: [&str; 3] = ["k3s", "rke2", "kind"];
const CAPACITY: [&str; 5] = [
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "kubernetes.azure.com/scalesetpriority",
    "cloud.google.com/gke-provisioning",
    "node.kubernetes.io/lifecycle",
];
const SPOT_IF_TRUE: [&str; 2] = ["cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible"];
/// GKE and AKS mark only their spot nodes.
const ON_DEMAND_UNLESS_MARKED: [&str; 2] =
    ["cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool"];
const MPS: [(&str, &str); 3] = [
    ("nvidia.com/gpu.sharing-strategy", "mps"),
    ("nvidia.com/mps.capable", "true"),
    ("cloud.google.com/gke-gpu-sharing-strategy", "mps"),
];

pub struct Nodes;

#[derive(Clone, Debug, Deserialize)]
pub struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

impl Kind for Nodes {
    type Spec = Spec;
    type Status = IgnoredAny;
    /// With whether its replicas share by MPS.
    type Kept = (Node, bool);

    const TOPIC: Topic = Topic::Nodes;
    const PLURAL: &str = "nodes";
    const NODE_FIELD: Option<&str> = Some("metadata.name");
    const LOSS: &str = "this node's labels, instance type and instance id are unknown";

    fn keep(object: Object<Self>, settings: &Settings) -> (Node, bool) {
        let labels = object.metadata.labels.unwrap_or_default();
        let first = |keys: &[&str]| {
            keys.iter().find_map(|key| labels.get(*key).filter(|value| !value.is_empty())).cloned()
        };
        let is =
            |key: &str, value| labels.get(key).is_some_and(|is| is.eq_ignore_ascii_case(value));
        let capacity_type = match first(&CAPACITY).map(|word| word.to_lowercase()).as_deref() {
            _ if SPOT_IF_TRUE.iter().any(|key| is(key, "true")) => Some("spot"),
            Some("spot" | "preemptible" | "low") => Some("spot"),
            Some("on-demand" | "on_demand" | "ondemand" | "regular" | "standard" | "normal") => {
                Some("on-demand")
            }
            Some(_) => None,
            None => first(&ON_DEMAND_UNLESS_MARKED).map(|_| "on-demand"),
        };
        let node = Node {
            labels: settings.node_labels.pick(&labels),
            instance_type: first(&INSTANCE_TYPE).filter(|name| !NO_CLOUDS.contains(&name.as_str())),
            instance_id: object.spec.and_then(|spec| instance_id(&spec.provider_id?)),
            capacity_type: capacity_type.map(Into::into),
            region: first(&REGION),
        };
        (node, MPS.iter().any(|(key, value)| is(key, value)))
    }

    /// A node that is deleted while it drains is still the same machine.
    fn store(nodes: &BTreeMap<String, (Node, bool)>, name: &str, knowledge: &mut Knowledge) {
        if let Some(found) = nodes.values().next() {
            (knowledge.node, knowledge.is_mps) = found.clone();
        }
        knowledge.missing_node = nodes.is_empty().then(|| {
            format!(
                "the cluster has no node named {name}, so the agent may miss this node's pods and \
                 labels; set NODE_NAME or kubernetes.node_name to its name in `kubectl get nodes`"
            )
        });
    }
}

/// From `aws:///ZONE/ID`, `gce://PROJECT/ZONE/NAME` or `azure:///subscriptions/...`.
fn instance_id(provider_id: &str) -> Option<String> {
    let (provider, path) = provider_id.split_once("://").unwrap_or(("", provider_id));
    let id = match provider {
        // Its last part is only an index within a scale set.
        "azure" => path,
        _ if NO_CLOUDS.contains(&provider) => "",
        _ => path.trim_end_matches('/').rsplit('/').next()?,
    };
    (!id.is_empty()).then(|| id.into())
}

pub struct Namespaces;

impl Kind for Namespaces {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;
    type Kept = (String, Labels);

    const TOPIC: Topic = Topic::Namespaces;
    const PLURAL: &str = "namespaces";
    const NODE_FIELD: Option<&str> = None;
    const LOSS: &str = "pods do not inherit their namespaces' labels";

    fn keep(object: Object<Self>, settings: &Settings) -> (String, Labels) {
        let labels = settings.labels.pick(&object.metadata.labels.unwrap_or_default());
        (object.metadata.name.unwrap_or_default(), labels)
    }

    fn store(namespaces: &BTreeMap<String, (String, Labels)>, _: &str, knowledge: &mut Knowledge) {
        knowledge.set_namespaces(namespaces.values());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_clouds_node_gives_its_instance_and_capacity() {
        let vm = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/p/virtualMachines/3";
        let (aws, gce, azure) =
            ("aws:///us-east-1a/i-0ab", "gce://p/us-a/gke-n1", format!("azure://{vm}"));
        let (gke, aks) = (ON_DEMAND_UNLESS_MARKED[0], ON_DEMAND_UNLESS_MARKED[1]);
        for (provider, labels, expected) in [
            (
                aws,
                json!({CAPACITY[1]: "SPOT", INSTANCE_TYPE[0]: "g5.xlarge"}),
                json!(["i-0ab", "spot", "g5.xlarge"]),
            ),
            (
                aws,
                json!({CAPACITY[1]: "ON_DEMAND", INSTANCE_TYPE[1]: "p3"}),
                json!(["i-0ab", "on-demand", "p3"]),
            ),
            (aws, json!({CAPACITY[0]: "spot"}), json!(["i-0ab", "spot", null])),
            (aws, json!({}), json!(["i-0ab", null, null])),
            (gce, json!({gke: "a", SPOT_IF_TRUE[0]: "true"}), json!(["gke-n1", "spot", null])),
            (gce, json!({gke: "a", SPOT_IF_TRUE[1]: "true"}), json!(["gke-n1", "spot", null])),
            (
                gce,
                json!({gke: "a", SPOT_IF_TRUE[0]: "false"}),
                json!(["gke-n1", "on-demand", null]),
            ),
            (&azure, json!({aks: "a", CAPACITY[2]: "spot"}), json!([vm, "spot", null])),
            (&azure, json!({aks: "a"}), json!([vm, "on-demand", null])),
            ("rke2://n", json!({INSTANCE_TYPE[0]: "rke2"}), json!([null, null, null])),
        ] {
            let object = json!({"metadata": {"labels": labels}, "spec": {"providerID": provider}});
            let (node, _) =
                Nodes::keep(serde_json::from_value(object).unwrap(), &Settings::default());
            assert_eq!(json!([node.instance_id, node.capacity_type, node.instance_type]), expected);
        }
    }
}
