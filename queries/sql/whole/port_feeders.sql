-- One row per run that has a port, and second in which another thread woke one of its feeders.
CREATE TABLE rules.port_feeders AS
WITH wakes AS (
    SELECT recording_id, thread, state, ended_by, epoch_us(ts) // 1000000 AS second, duration_us AS short_waits_us
    FROM evidence.thread_sums
    UNION ALL
    SELECT recording_id, thread, state, ended_by, end_us // 1000000, 0 FROM rules.spans
)
SELECT recording_id, run, second, sum(short_waits_us) AS short_waits_us
FROM wakes
JOIN (
    SELECT recording_id, run, thread
    FROM rules.ranks JOIN rules.feeders USING (recording_id, process) SEMI JOIN rules.ports USING (recording_id, run)
) USING (recording_id, thread)
WHERE ended_by = 'thread' AND state <> 'gil'
GROUP BY ALL;
