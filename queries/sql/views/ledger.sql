-- One row per GPU, UTC minute, owner and cause. Priced and unpriced time never share a row.
CREATE VIEW ledger AS
SELECT make_timestamptz(minute * 60000000) AS ts,
       cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
       state, cause, resource, phase, source, confidence, gpu_seconds, cost, share_method, labels
FROM (
    SELECT epoch_us(ts) // 60000000 AS minute, cost IS NULL AS is_unpriced,
           * EXCLUDE (ts, gpu_seconds, cost, operation, path, is_overlapped), sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
    FROM rules.entries
    GROUP BY ALL
);

COMMENT ON VIEW ledger IS 'Every GPU-second with its owner, cause and cost, summed by minute.';
