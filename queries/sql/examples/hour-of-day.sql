-- At which hours of the day are the GPUs idle? Hours are those of --tz.
SELECT hour(ts) AS hour,
       round(100 * sum(if(state = 'idle', gpu_seconds, 0)) / sum(gpu_seconds), 1) AS idle_percent,
       sum(if(state = 'idle', gpu_seconds, 0)) / 3600 AS idle_gpu_hours
FROM ledger
WHERE state <> 'unobserved'
GROUP BY ALL
ORDER BY hour;
