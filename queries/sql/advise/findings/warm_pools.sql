-- One row per workload that is meant to be warm, and per node whose free GPUs are.
SELECT nodes.cluster, if(service IS NULL, host, NULL) AS host, namespace, workload,
       sum(gpu_seconds) / 3600 AS gpu_hours, sum(if(state = 'idle', gpu_seconds, 0)) / 3600 AS idle_gpu_hours,
       sum(cost) AS cost, sum(if(state = 'idle', cost, cost * 0)) AS idle_cost, sum(unpriced_seconds) / 3600 AS unpriced_hours
FROM advice.totals_by_owner JOIN advice.nodes USING (node) LEFT JOIN advice.services USING (service)
WHERE is_warm
GROUP BY ALL
ORDER BY idle_cost DESC, idle_gpu_hours DESC, workload, 2
