-- Continues a WITH clause that defines `scope`. One row for each state of the threads that were
-- recorded with the GPU's holder.
recordings AS (
    SELECT recording_id
    FROM evidence.gpu_holders
    JOIN scope USING (gpu_uuid)
    JOIN evidence.processes USING (recording_id, process)
    WHERE traced
),
spans AS (
    SELECT * FROM evidence.thread_spans
    QUALIFY row_number() OVER (PARTITION BY recording_id, thread, ts ORDER BY is_open, end_ts DESC) = 1
),
times AS (
    SELECT recording_id, state, duration_us
    FROM evidence.thread_sums, scope
    WHERE epoch_us(ts) >= start_us AND epoch_us(ts) < end_us
    UNION ALL
    SELECT recording_id, state, least(epoch_us(end_ts), end_us) - greatest(epoch_us(ts), start_us)
    FROM spans, scope
    WHERE epoch_us(end_ts) > start_us AND epoch_us(ts) < end_us
)
SELECT state, sum(duration_us)::DOUBLE / 1e6 AS seconds
FROM times SEMI JOIN recordings USING (recording_id)
GROUP BY state
