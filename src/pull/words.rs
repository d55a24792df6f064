//! The text that a redaction keeps: what the rules look for, and whyidle's own fixed sentences.

/// The values of `whyidle/warm-pool`, in any letter case.
pub const ANSWERS: &str = "true yes 1";

/// Marks, the value of `whyidle.allocations`, and Kubernetes' kinds of controller.
pub const NAMES: &str = "first_token request known \
    Deployment ReplicaSet ReplicationController Rollout DaemonSet StatefulSet LeaderWorkerSet \
    InferenceService KnativeService Workflow TaskRun Job CronJob JobSet PyTorchJob MPIJob RayJob";

/// A thread or a process that begins so, in any letter case, keeps that much of its name.
pub const NAME_STARTS: &str =
    "gloo nccl tcpstore pt_gloo pt_nccl pt_tcpstore zmqbg/ nvidia-cuda-mps";

pub const LABEL_KEYS: &str = "team namespace workload user account partition job_id controller \
    dag_id task_id pod pod_uid container image model whyidle/model whyidle/warm-pool \
    whyidle.allocations whyidle.made-up-uuids karpenter.sh/nodepool eks.amazonaws.com/nodegroup \
    cloud.google.com/gke-nodepool kubernetes.azure.com/agentpool";

pub const RESOURCES: [&str; 3] = ["/", "page fault", "a wait that began before tracing"];

pub const SENTENCES: &[&str] = &[
    "a gap in the log",
    "loading",
    "not listening",
    "timed out",
    "the agent started",
    "the agent was down",
    "the agent was restarted",
    "the agent was stopped",
    "the log gives an error in place of utilization",
    "the log gives no utilization (N/A)",
    "the spool cannot be written",
    "the spool did not answer",
    "the spool is full",
    "the GPU is lost",
    "NVML did not start",
    "NVML does not answer",
    "NVML has no utilization for this GPU",
    "NVML has no utilization in MIG mode",
    "NVML has no utilization in MIG mode without GPM",
    "NVML keeps crashing",
    "NVML no longer lists the GPU",
    "NVML was released on request",
    "GPM gave no utilization for this MIG slice",
    "dcgm-exporter does not answer",
    "dcgm-exporter gave no valid utilization",
    "dcgm-exporter had not measured it yet",
    "dcgm-exporter has no utilization for this device",
    "dcgm-exporter has stopped collecting",
    "dcgm-exporter was not read in time",
    "Prometheus has no samples",
    "the import has no utilization for this device",
];

pub fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
