-- One row per holder and second in which its device memory grew. Its first memory is its context.
CREATE TABLE rules.growth AS
WITH polls AS (
    SELECT recording_id, process, epoch_us(lag(ts) OVER in_order) AS start_us, epoch_us(ts) AS end_us,
           -- Where NVML does not give a holder's memory, the card's stands in.
           coalesce(memory_bytes - lag(memory_bytes) OVER in_order,
                    memory_used_bytes - lag(memory_used_bytes) OVER in_order) AS growth_bytes
    FROM evidence.gpu_holders JOIN evidence.gpu_states USING (recording_id, gpu_uuid, ts)
    WINDOW in_order AS (PARTITION BY recording_id, gpu_uuid, process, kind ORDER BY ts)
)
SELECT DISTINCT recording_id, process, unnest(rules.seconds_of(start_us, end_us)) AS second
FROM polls
WHERE growth_bytes > 0;
