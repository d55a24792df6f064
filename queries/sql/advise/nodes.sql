-- One row per host. `gpus` counts all that it has, also those that `--run` leaves out, or that a
-- command recorded in a container could not see.
CREATE TABLE advice.nodes AS
WITH pools AS (
    SELECT recording_id, arg_max(value, ts) AS node_pool FROM evidence.labels
    WHERE run IS NULL AND key = 'karpenter.sh/nodepool'
    GROUP BY ALL
), in_kubernetes AS (
    SELECT recording_id FROM rules.runs WHERE kind = 'pod'
    UNION
    SELECT recording_id FROM evidence.labels
    WHERE run IS NULL
      AND key IN ('karpenter.sh/nodepool', 'eks.amazonaws.com/nodegroup', 'cloud.google.com/gke-nodepool', 'kubernetes.azure.com/agentpool')
)
SELECT row_number() OVER (ORDER BY cluster, host) AS node, cluster, host, max(greatest(gpus, gpu_count)) AS gpus,
       arg_max(node_pool, end_us) AS node_pool, bool_or(recording_id IN (FROM in_kubernetes)) AS is_kubernetes
FROM (SELECT recording_id, cluster, host, count(*) AS gpus, max(end_us) AS end_us FROM rules.coverage GROUP BY ALL)
SEMI JOIN rules.wanted USING (recording_id)
JOIN (SELECT recording_id, gpu_count FROM rules.machines) USING (recording_id)
LEFT JOIN pools USING (recording_id)
GROUP BY cluster, host;
