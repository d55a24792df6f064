-- Which workloads left GPUs idle the longest, and mostly why?
SELECT namespace, workload,
       sum(seconds) / 3600 AS idle_gpu_hours,
       sum(cost) AS idle_cost,
       arg_max(cause, (seconds, cause)) AS main_cause
FROM (
    SELECT namespace, workload, cause, sum(gpu_seconds) AS seconds, sum(cost) AS cost
    FROM ledger
    WHERE state = 'idle' AND workload IS NOT NULL
    GROUP BY ALL
)
GROUP BY ALL
ORDER BY idle_gpu_hours DESC, namespace, workload
LIMIT 20;
