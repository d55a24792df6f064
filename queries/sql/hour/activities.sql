-- `thread_time` with the gaps in its meaning filled: time on a CPU is split by that second's
-- samples, and a wait with no waker of its own gets the likeliest one.
CREATE OR REPLACE TABLE rules.activities AS
WITH samples AS (
    SELECT recording_id, epoch_us(ts) // 1000000 AS second, thread, state, resource, in_cuda,
           samples / sum(samples) OVER (PARTITION BY recording_id, ts, thread) AS share
    FROM evidence.cpu_samples
    WHERE ts >= rules.hour_start() AND ts < rules.hour_end()
), waits AS (
    SELECT * REPLACE (coalesce(token, 0) AS token),
           coalesce(ended_by, 'open') IN ('open', 'interrupt', 'signal') AS is_unanswered
    FROM rules.thread_time
    WHERE state <> 'running'
), youngest_children AS (
    SELECT recording_id, second, thread, max(children.process) AS child
    FROM waits
    JOIN rules.threads USING (recording_id, thread)
    JOIN rules.processes AS children USING (recording_id)
    WHERE is_unanswered AND state IN ('child', 'signal') AND children.parent = threads.process
      AND rules.part_in(second, children.start_us, children.end_us) > 0
    GROUP BY ALL
), borrowed AS (
    SELECT waits.*, CASE WHEN waits.state IN ('child', 'signal') THEN child
                         ELSE coalesce(later.waker, earlier.waker) END AS likely_waker
    FROM (FROM waits WHERE is_unanswered) AS waits
    LEFT JOIN youngest_children USING (recording_id, second, thread)
    ASOF LEFT JOIN rules.known_wakers AS later
      ON later.recording_id = waits.recording_id AND later.thread = waits.thread
     AND later.state = waits.state AND later.token = waits.token AND waits.second <= later.second
    ASOF LEFT JOIN rules.known_wakers AS earlier
      ON earlier.recording_id = waits.recording_id AND earlier.thread = waits.thread
     AND earlier.state = waits.state AND earlier.token = waits.token AND waits.second > earlier.second
)
SELECT recording_id, second, thread, true AS on_cpu,
       coalesce(samples.state, 'running') AS state, samples.resource,
       coalesce(samples.in_cuda, false) AS in_cuda,
       duration_us * coalesce(share, 1) AS duration_us
FROM (FROM rules.thread_time WHERE state = 'running') LEFT JOIN samples USING (recording_id, second, thread)
UNION ALL BY NAME
SELECT * EXCLUDE (token, is_unanswered), false AS on_cpu FROM waits WHERE NOT is_unanswered
UNION ALL BY NAME
SELECT * EXCLUDE (token, is_unanswered, waker, likely_waker), false AS on_cpu,
       coalesce(waker, likely_waker) AS waker, true AS is_inferred
FROM borrowed;
