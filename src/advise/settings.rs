//! The YAML to try: KEDA, Karpenter and NVIDIA's device plugin.

/// A workload that KEDA can scale.
pub struct Target<'a> {
    pub namespace: Option<&'a str>,
    pub workload: &'a str,
    pub controller: &'a str,
    pub replicas: i64,
}

/// A YAML string that holds any name as plain text, and that no terminal obeys.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Scales to zero after `cool_down` seconds without a request, except within `up_times`.
pub fn keda(target: &Target, cool_down: i64, zone: &str, up_times: &[(String, String)]) -> String {
    let (name, replicas) = (quoted(target.workload), target.replicas);
    let namespace = target.namespace.map(|name| format!("\n  namespace: {}", quoted(name)));
    let (namespace, kind, zone) =
        (namespace.unwrap_or_default(), quoted(target.controller), quoted(zone));
    let group = if target.controller == "Rollout" { "argoproj.io/v1alpha1" } else { "apps/v1" };
    let cron = |(start, end): &(String, String)| {
        format!(
            r#"    - type: cron
      metadata:
        timezone: {zone}
        start: "{start}"
        end: "{end}"
        desiredReplicas: "{replicas}"
"#
        )
    };
    let crons: String = up_times.iter().map(cron).collect();
    format!(
        "apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {name}{namespace}
spec:
  scaleTargetRef: {{apiVersion: {group}, kind: {kind}, name: {name}}}
  minReplicaCount: 0
  maxReplicaCount: {replicas}
  cooldownPeriod: {cool_down}
  triggers:
{crons}    - type: external-push  # KEDA's HTTP add-on, which holds requests during a cold start
      metadata:
        scalerAddress: keda-add-ons-http-external-scaler.keda:9090
        interceptorRoute: {name}  # Create this InterceptorRoute first, and send requests through it
    # Or by a metric of your gateway or queue; the pod's own metrics vanish with it:
    # - type: prometheus
    #   metadata: {{serverAddress: URL, query: PROMQL, threshold: \"10\", activationThreshold: \"0\"}}
"
    )
}

/// The part of a NodePool to change.
pub fn karpenter(node_pool: Option<&str>, consolidate_after: &str) -> String {
    let name = node_pool.map_or("YOUR-GPU-POOL".into(), quoted);
    format!(
        "# Merge into the NodePool; this is not a whole one
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: {name}
spec:
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: {consolidate_after}
"
    )
}

/// The device plugin's configuration.
pub fn sharing(is_mps: bool, replicas: usize) -> String {
    let method = if is_mps { "mps" } else { "timeSlicing" };
    format!(
        "# The configuration of NVIDIA's device plugin on that node
version: v1
sharing:
  {method}:
    resources:
      - name: nvidia.com/gpu
        replicas: {replicas}
"
    )
}

pub fn mig(profile: &str) -> String {
    format!(
        "# On the node, for the GPU Operator with mig.strategy=mixed
metadata:
  labels:
    nvidia.com/mig.config: all-{profile}
---
# In the container, in place of nvidia.com/gpu
resources:
  limits:
    nvidia.com/mig-{profile}: 1
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_string() {
        assert_eq!(quoted("no"), r#""no""#);
        assert_eq!(quoted("a\"\\\nb: \u{1b}é"), r#""a\"\\\U0000000Ab: \U0000001B\U000000E9""#);
    }
}
