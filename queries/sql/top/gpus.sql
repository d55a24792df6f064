-- One row per GPU: its shares and rates over its last moments, and its latest readings.
WITH summed AS (
    SELECT gpu_uuid, sum(gpu_seconds) AS seconds,
           sum(if(state = 'busy', gpu_seconds, 0)) / nullif(sum(if(state = 'unobserved', 0, gpu_seconds)), 0) AS busy_share,
           sum(if(cost IS NULL, 0, gpu_seconds)) / 3600 AS priced_hours,
           sum(cost) / nullif(priced_hours, 0) AS cost_per_hour,
           sum(if(state = 'idle', cost, cost * 0)) / nullif(priced_hours, 0) AS idle_cost_per_hour
    FROM rules.last_seconds
    GROUP BY gpu_uuid
), polled AS (
    -- A log may have a line every few minutes. The agent's polls are a second apart, or have stopped.
    SELECT gpu_uuid, arg_max(memory_used_bytes, ts) AS memory_used_bytes, arg_max(power_watts, ts) AS power_watts,
           arg_max(temperature_c, ts) AS temperature_c
    FROM gpu_metrics
    JOIN rules.last_moments USING (recording_id, gpu_uuid)
    JOIN (SELECT recording_id, gpu_uuid, source FROM rules.coverage) USING (recording_id, gpu_uuid)
    WHERE epoch_us(ts) >= from_us - if(source = 'import', 3600000000, 0)
    GROUP BY gpu_uuid
), limits AS (
    SELECT recording_id, gpu_uuid, arg_max(power_limit_mw, ts) / 1000 AS power_limit_watts FROM evidence.gpus GROUP BY ALL
)
SELECT cluster, host, gpu_index, gpu_uuid, gpu_model, last_us, is_open, seconds, busy_share,
       memory_used_bytes, memory_total_bytes, power_watts, power_limit_watts, temperature_c, cost_per_hour, idle_cost_per_hour
FROM rules.last_moments
JOIN rules.coverage USING (recording_id, gpu_uuid)
JOIN summed USING (gpu_uuid)
LEFT JOIN polled USING (gpu_uuid)
LEFT JOIN limits USING (recording_id, gpu_uuid)
ORDER BY cluster, host, gpu_index, gpu_uuid
