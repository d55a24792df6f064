-- Which GPUs did the least work?
SELECT host, gpu_uuid, gpu_model,
       sum(gpu_seconds) / 3600 AS gpu_hours,
       round(100 * sum(if(state = 'busy', gpu_seconds, 0)) / sum(gpu_seconds) FILTER (state <> 'unobserved'), 1) AS busy_percent,
       sum(if(state = 'idle', cost, cost * 0)) AS idle_cost
FROM ledger
GROUP BY ALL
ORDER BY busy_percent NULLS LAST, host, gpu_uuid
LIMIT 20;
