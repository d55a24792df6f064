-- Through which threads did the GPUs wait the most?
SELECT workload, chain, sum(gpu_seconds) / 3600 AS gpu_hours, sum(cost) AS cost
FROM wait_chains
GROUP BY ALL
ORDER BY gpu_hours DESC, workload, chain
LIMIT 20;
