-- One row per workload whose runs worked on some of their GPUs, and for an hour or more never touched the others.
SELECT cluster, namespace, workload, services.kind, max(gpus) AS gpus_per_run, sum(gpu_seconds) / 3600 AS gpu_hours
FROM (
    SELECT node, run, service, count(*) AS gpus, sum(gpu_seconds) AS gpu_seconds
    FROM (
        SELECT node, run, service, device, sum(share * (end_s - start_s)) FILTER (activity = 'idle') AS gpu_seconds
        FROM advice.stretches SEMI JOIN advice.starts USING (node, run)
        WHERE NOT is_warm
        GROUP BY node, run, service, device
        HAVING NOT bool_or(activity = 'work') AND sum(end_s - start_s) FILTER (activity = 'idle') >= greatest(3600, 0.9 * sum(end_s - start_s))
    )
    SEMI JOIN (
        SELECT run, coalesce(mig_uuid, gpu_uuid) AS device FROM rules.blocks
        GROUP BY ALL HAVING sum(gpu_seconds) FILTER (cause = 'allocated_unused') >= 0.9 * sum(gpu_seconds)
    ) USING (run, device)
    GROUP BY ALL
)
JOIN advice.services USING (service)
GROUP BY ALL
ORDER BY gpu_hours DESC, workload
