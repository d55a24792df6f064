//! What to try for each finding: settings where Kubernetes runs it, else plain words.

use std::collections::BTreeMap;

use serde::Serialize;
use whyidle_queries::advice::{
    Advice, Node, OffPeak, Options, Packing, ScaleToZero, Slice, UnusedGpus, WarmPool,
};

use super::schedule;
use super::settings::{self, Target};
use super::words::{name, some_of, span};
use crate::render::text::count;

/// The controllers with a `scale` subresource, which KEDA needs.
const SCALABLE: [&str; 4] = ["Deployment", "StatefulSet", "ReplicaSet", "Rollout"];

#[derive(Serialize)]
pub struct Action {
    pub kind: &'static str,
    pub cluster: String,
    pub subject: String,
    pub text: String,
    /// YAML.
    pub settings: Option<String>,
}

pub fn all(advice: &Advice, options: &Options, zone: &str) -> Vec<Action> {
    let cool_down = advice.saving.cool_down_seconds;
    let mut pools = BTreeMap::<_, Vec<&Node>>::new();
    for node in &advice.nodes {
        pools.entry((&node.cluster, node.is_kubernetes, &node.node_pool)).or_default().push(node);
    }
    let subject = |window: &OffPeak| {
        (window.cluster.clone(), window.namespace.clone(), window.workload.clone())
    };
    let windows: Vec<_> =
        advice.off_peak.iter().filter(|window| window.workload.is_some()).collect();
    let node_start = options.node_start.as_secs() as i64;

    let mut actions: Vec<_> = advice
        .scale_to_zero
        .iter()
        .map(|finding| scale_to_zero(finding, cool_down, zone))
        .collect();
    actions.extend(pools.values().map(|nodes| release_nodes(nodes, advice)));
    let by_workload = windows.chunk_by(|a, b| subject(a) == subject(b));
    actions.extend(
        by_workload.filter_map(|windows| follow_schedule(windows, cool_down, node_start, zone)),
    );
    actions.extend(advice.unused_gpus.iter().map(request_fewer));
    actions.extend(advice.packs.iter().map(pack));
    actions.extend(advice.slices.iter().map(slice));
    actions
}

fn scalable(controller: Option<&str>) -> Option<&str> {
    controller.filter(|controller| SCALABLE.contains(controller))
}

fn scale_to_zero(finding: &ScaleToZero, cool_down: i64, zone: &str) -> Action {
    let (namespace, workload) = (finding.namespace.as_deref(), finding.workload.as_str());
    let (subject, wait) = (name(namespace, workload), span(cool_down));
    let controller = scalable(finding.controller.as_deref());
    let mut text = match finding.kind.as_str() {
        _ if !finding.has_worked => {
            format!(
                "{subject} ran no kernel in this period. If that is usual, stop it, or run it without a GPU."
            )
        }
        _ if controller.is_some() => {
            format!("Scale {subject} to zero after {wait} without a request.")
        }
        "pod" => format!(
            "End the pods of {subject} after {wait} without work; KEDA cannot scale them. A notebook server's idle culler can."
        ),
        "slurm" => format!(
            "End the jobs of {subject} after {wait} without work, or give interactive jobs a shorter time limit."
        ),
        _ => format!(
            "Have {subject} exit after {wait} without work, and start it on demand, for example from a systemd socket. What it holds in memory is lost."
        ),
    };
    if finding.confidence == "low" {
        text += " First check that it waits for requests: the evidence does not show what it waits for.";
    }
    if finding.node_gpu_hours == 0.0 {
        text += " This frees its GPU for others, but saves no money";
        text += if finding.empties_a_node {
            ": its node would not be gone for long enough."
        } else {
            " while the rest of its node is in use."
        };
    }
    let settings = controller.map(|controller| {
        let target = Target { namespace, workload, controller, replicas: finding.replicas };
        settings::keda(&target, cool_down, zone, &[])
    });
    Action { kind: "scale_to_zero", cluster: finding.cluster.clone(), subject, text, settings }
}

fn release_nodes(nodes: &[&Node], advice: &Advice) -> Action {
    let hosts = some_of(&nodes.iter().map(|node| node.host.clone()).collect::<Vec<_>>());
    // Pods that scale to zero have had their cool-down, and the saving counts no second one.
    let follows_scaling = nodes.iter().any(|node| node.is_emptied_by_scaling);
    let wait = span(if follows_scaling { 0 } else { advice.saving.cool_down_seconds });
    let when =
        if follows_scaling { "as soon as empty".into() } else { format!("once empty for {wait}") };
    let Node { cluster, node_pool, is_kubernetes, .. } = nodes[0];
    let mut text = if *is_kubernetes {
        format!(
            "Let the autoscaler remove {hosts} {when}. Pods without a GPU keep a node too, so taint GPU nodes against them."
        )
    } else {
        format!(
            "Shut down {hosts} {when}, if billed only while running and needed for nothing else. Something on another machine must then start it when work arrives."
        )
    };
    let is_warm_node = |pool: &WarmPool| pool.host.is_some() && pool.cluster == *cluster;
    if *is_kubernetes && advice.warm_pools.iter().any(is_warm_node) {
        text += " First annotate the warm pools' nodes with karpenter.sh/do-not-disrupt=true.";
    }
    let settings = is_kubernetes.then(|| settings::karpenter(node_pool.as_deref(), &wait));
    let subject = node_pool.clone().unwrap_or(hosts);
    Action { kind: "release_nodes", cluster: cluster.clone(), subject, text, settings }
}

fn follow_schedule(
    windows: &[&OffPeak],
    cool_down: i64,
    node_start: i64,
    zone: &str,
) -> Option<Action> {
    let first = windows[0];
    let (namespace, workload) = (first.namespace.as_deref(), first.workload.as_deref()?);
    let lead_minutes = (first.cold_start_seconds? + node_start + 59) / 60;
    let up_times = schedule::up_times(windows, lead_minutes).filter(|times| !times.is_empty())?;
    let subject = name(namespace, workload);
    let settings = scalable(first.controller.as_deref()).map(|controller| {
        let target =
            Target { namespace, workload, controller, replicas: first.replicas.unwrap_or(1) };
        settings::keda(&target, cool_down, zone, &up_times)
    });
    let text = format!(
        "To spare users most cold starts, stop {subject} only in its off-peak windows, and start it {lead_minutes} min before they end. \
         This is in place of scaling to zero at all hours, and saves no more than that."
    );
    Some(Action { kind: "schedule", cluster: first.cluster.clone(), subject, text, settings })
}

fn request_fewer(finding: &UnusedGpus) -> Action {
    let subject = name(finding.namespace.as_deref(), &finding.workload);
    let text = format!(
        "Ask for {} fewer in {subject}, or have it use all that it is given.",
        count(finding.gpus_per_run, "GPU")
    );
    Action {
        kind: "request_fewer",
        cluster: finding.cluster.clone(),
        subject,
        text,
        settings: None,
    }
}

pub fn tenants(packing: &Packing) -> String {
    let names =
        packing.tenants.iter().map(|tenant| name(tenant.namespace.as_deref(), &tenant.workload));
    names.collect::<Vec<_>>().join(" + ")
}

fn pack(packing: &Packing) -> Action {
    let (subject, pack) = (tenants(packing), &packing.pack);
    let is_mps = pack.sharing == "mps";
    let how = match (pack.is_kubernetes, is_mps) {
        (true, true) => {
            "under MPS, since they often work at once. The plugin gives each an equal part of its memory and compute"
        }
        (true, false) => "by time-slicing, and let only these pods onto its node",
        (false, true) => {
            "with the same CUDA_VISIBLE_DEVICES, under nvidia-cuda-mps-control since they often work at once"
        }
        (false, false) => "with the same CUDA_VISIBLE_DEVICES",
    };
    let text = format!("Put {subject} on one GPU {how}. Check their latency afterwards.");
    let settings = pack.is_kubernetes.then(|| settings::sharing(is_mps, packing.tenants.len()));
    Action { kind: "pack", cluster: pack.cluster.clone(), subject, text, settings }
}

fn slice(finding: &Slice) -> Action {
    let Slice { profile, slices_per_gpu, .. } = finding;
    let subject = name(finding.namespace.as_deref(), &finding.workload);
    let mut text = format!(
        "Run {subject} on a {profile} slice, of which the card holds {slices_per_gpu}. Each request can take longer there."
    );
    let settings = (finding.kind == "pod").then(|| settings::mig(profile));
    if settings.is_none() {
        text += &format!(
            " On the drained card: nvidia-smi -i GPU -mig 1, then nvidia-smi mig -i GPU -cgi {profile} -C."
        );
    }
    Action { kind: "slice", cluster: finding.cluster.clone(), subject, text, settings }
}
