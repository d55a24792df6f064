-- One row per recording, GPU and minute in which an empty list of holders proves nothing.
CREATE TABLE rules.hidden_holders AS
WITH stray_work AS (
    -- Work with no holder anywhere near it: inside a container, NVML drops processes from its list.
    -- Less than a second of it can be a process that came and went between two polls.
    SELECT DISTINCT recording_id, gpu_uuid, epoch_us(ts) // 60000000 AS minute
    FROM evidence.gpu_samples AS samples
    WHERE busy_percent > 0 AND NOT EXISTS (
        FROM rules.holds
        WHERE holds.recording_id = samples.recording_id AND holds.gpu_uuid = samples.gpu_uuid
          AND epoch_us(samples.ts) BETWEEN holds.start_us - 2000000 AND holds.end_us + 2000000
    )
    QUALIFY sum(epoch_us(end_ts) - epoch_us(ts)) OVER (PARTITION BY recording_id, gpu_uuid) >= 1000000
), reasons AS (
    SELECT recording_id, gpu_uuid, unnest(range(minute - 5, minute + 6)) AS minute,
           'NVML hides the holder; run whyidle in the host PID namespace' AS why, 2 AS priority
    FROM stray_work
    UNION ALL
    SELECT recording_id, gpu_uuid, epoch_us(ts) // 60000000, 'NVML gives no list of processes', 1
    FROM evidence.gpu_states
    GROUP BY ALL
    HAVING count(holder_count) = 0
)
SELECT recording_id, gpu_uuid, minute, arg_min(why, priority) AS why
FROM reasons
GROUP BY ALL;
