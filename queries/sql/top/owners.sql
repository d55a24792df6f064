-- One row per GPU and owner of its last moments, the present ones first.
SELECT gpu_uuid, team, namespace, workload, run, max(ts) < max(last_ts) AS has_gone
FROM (SELECT *, max(ts) OVER (PARTITION BY gpu_uuid) AS last_ts FROM rules.last_seconds)
WHERE workload IS NOT NULL OR run IS NOT NULL
GROUP BY ALL
ORDER BY gpu_uuid, max(ts) DESC, sum(gpu_seconds) DESC, workload, run
