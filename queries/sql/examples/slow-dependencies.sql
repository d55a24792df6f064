-- Which mounts and network peers kept GPUs waiting?
SELECT cause, resource,
       count(DISTINCT workload) AS workloads,
       sum(gpu_seconds) / 3600 AS gpu_hours,
       sum(cost) AS cost
FROM ledger
WHERE cause IN ('storage', 'network')
GROUP BY ALL
ORDER BY gpu_hours DESC, resource
LIMIT 20;
