-- One row per node, GPU, owner and kind of time, on the basis that was asked for.
CREATE TABLE advice.totals_by_owner AS
SELECT node, gpu_uuid, owner, service, state, use, gpu_seconds, cost, unpriced_seconds,
       is_warm_pool OR EXISTS (FROM advice.named_pools WHERE name IN (workload, namespace || '/' || workload)) AS is_warm
FROM (
    SELECT cluster, host, gpu_uuid, run, rules.owner_of(run, cause) AS owner, state, coalesce(is_warm_pool, false) AS is_warm_pool,
           CASE WHEN state <> 'idle' THEN state
                WHEN cause = 'unallocated' THEN 'free'
                WHEN run IS NOT NULL AND advice.may_await_demand(cause, source, run) THEN 'waiting'
                WHEN run IS NULL AND source = 'import' AND cause = 'unknown' THEN 'ownerless'
                ELSE 'stalled' END AS use,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds
    FROM rules.priced_blocks
    GROUP BY ALL
)
JOIN advice.nodes USING (cluster, host)
LEFT JOIN advice.runs USING (node, run);
