-- One row per GPU, the one with the most idle time first.
SELECT gpu_uuid, min(host) AS host, min(gpu_model) AS gpu_model,
       (SELECT min(gpu_index) FROM rules.coverage WHERE coverage.gpu_uuid = blocks.gpu_uuid) AS gpu_index,
       sum(gpu_seconds) AS gpu_seconds,
       sum(if(state = 'busy', gpu_seconds, 0)) AS busy_seconds,
       sum(if(state = 'idle', gpu_seconds, 0)) AS idle_seconds,
       sum(cost) AS cost
FROM rules.sums AS blocks
GROUP BY gpu_uuid
ORDER BY round(idle_seconds, 6) DESC, gpu_uuid
