-- One row per GPU, second, owner and cause. Priced and unpriced time never share a row.
CREATE VIEW timeline AS
SELECT ts, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
       state, cause, resource, phase, source, confidence, gpu_seconds, cost, share_method, labels
FROM (
    SELECT cost IS NULL AS is_unpriced, * EXCLUDE (gpu_seconds, cost, operation, path, is_overlapped),
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
    FROM rules.entries
    GROUP BY ALL
);

COMMENT ON VIEW timeline IS 'The ledger, second by second.';
