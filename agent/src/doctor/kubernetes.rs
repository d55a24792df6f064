//! Checks that the kubelet and the API server tell the agent what it asks.

use super::{Finding, Verdict};
use crate::daemon::config::Config;
use crate::owners::kubernetes::{self, Examination, Mode};

pub fn servers(config: &Config) -> Finding {
    let found = kubernetes::examine(config.kubernetes.clone(), &config.origin.host);
    let Some(Examination { node_name, snapshot }) = found else {
        let is_off = config.kubernetes.mode == Mode::Off;
        let detail =
            if is_off { "kubernetes.mode is off" } else { "this is not a Kubernetes node" };
        return Finding { status: Verdict::Skipped, ..Finding::ok(detail) };
    };
    if !snapshot.problems.is_empty() {
        let parts =
            snapshot.problems.iter().map(|text| text.rsplit_once("; ").unwrap_or((text, "")));
        let (causes, fixes): (Vec<_>, Vec<_>) = parts.unzip();
        return Finding::new(Verdict::Warn, causes.join("; "), fixes.join("; "));
    }
    if snapshot.sources.len() < 2 {
        let detail = "the API server has not answered";
        return Finding::new(Verdict::Warn, detail, "check the kubeconfig's credential plugin");
    }
    let mut with_gpus: Vec<_> = snapshot.grants.iter().map(|grant| grant.pod).collect();
    with_gpus.dedup();
    let running = snapshot.pods.iter().filter(|pod| pod.finished_at.is_none()).count();
    Finding::ok(format!(
        "the API server and the kubelet answer for node {node_name}; pods: {running}, with a GPU: {}",
        with_gpus.len()
    ))
}
