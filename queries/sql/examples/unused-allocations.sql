-- Which pods and jobs were given GPUs, and ran nothing on them?
SELECT team, namespace, workload,
       count(DISTINCT coalesce(mig_uuid, gpu_uuid)) AS gpus,
       sum(gpu_seconds) / 3600 AS gpu_hours,
       sum(cost) AS cost
FROM ledger
WHERE cause = 'allocated_unused'
GROUP BY ALL
ORDER BY gpu_hours DESC, workload
LIMIT 20;
