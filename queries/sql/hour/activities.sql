-- `thread_time` with the gaps in its meaning filled: time on a CPU is split by that second's
-- samples, and a wait with no waker of its own is shared among the likely ones.
CREATE OR REPLACE TABLE rules.activities AS
WITH counted AS (
    SELECT recording_id, epoch_us(ts) // 1000000 AS second, thread, state, resource, in_cuda, detail, cuda_call,
           samples / sum(samples) OVER of_thread AS share,
           -- A loop that yields spends much of its time in its own code too.
           coalesce(sum(samples) FILTER (state = 'yield' AND NOT in_cuda) OVER of_thread
               >= greatest(3, sum(samples) FILTER (NOT in_cuda) OVER of_thread / 5), false) AS is_polling
    FROM (
        SELECT * REPLACE (coalesce(crew, thread) AS thread)
        FROM evidence.cpu_samples LEFT JOIN rules.crews USING (recording_id, thread)
        WHERE ts >= rules.hour_start() AND ts < rules.hour_end()
    )
    WINDOW of_thread AS (PARTITION BY recording_id, ts, thread)
), samples AS MATERIALIZED (
    SELECT * REPLACE (if(state IN ('running', 'yield'), if(is_polling, 'yield', 'running'), state) AS state)
    FROM counted
), waits AS (
    SELECT * REPLACE (coalesce(token, 0) AS token), state = 'timer' OR (state = 'futex' AND coalesce(token, 0) <> 0) AS has_timeout,
           coalesce(ended_by, 'open') IN ('open', 'interrupt', 'signal') AND state NOT IN ('runnable', 'throttled')
               AS is_unanswered
    FROM rules.thread_time
    WHERE state <> 'running'
), offspring AS (
    SELECT recording_id, second, thread, list(DISTINCT children.process) AS children
    FROM waits
    JOIN rules.threads USING (recording_id, thread)
    JOIN rules.processes AS children USING (recording_id)
    WHERE is_unanswered AND state IN ('child', 'signal', 'pipe') AND children.parent = threads.process
      AND rules.part_in(second, children.start_us, children.end_us) > 0
    GROUP BY ALL
), borrowed AS (
    SELECT waits.*, row_number() OVER () AS wait, later.waker AS next_waker,
           -- A pipe that has never delivered anything probably comes from a child.
           waits.state = 'pipe' AND waits.token <> 0 AND coalesce(waits.waker, later.waker, earlier.waker) IS NULL
               AND children IS NOT NULL AS is_guess,
           CASE WHEN waits.waker IS NOT NULL THEN [waits.waker]
                WHEN waits.state IN ('child', 'signal') THEN [list_max(children)]
                WHEN is_guess THEN children
                ELSE list_distinct(list_append(coalesce(earlier.recent_wakers, []), later.waker)) END AS likely_wakers
    FROM (FROM waits WHERE is_unanswered) AS waits
    LEFT JOIN offspring USING (recording_id, second, thread)
    ASOF LEFT JOIN rules.known_wakers AS later
      ON later.recording_id = waits.recording_id AND later.thread = waits.thread
     AND later.state = waits.state AND later.token = waits.token AND waits.second <= later.second
    ASOF LEFT JOIN rules.known_wakers AS earlier
      ON earlier.recording_id = waits.recording_id AND earlier.thread = waits.thread
     AND earlier.state = waits.state AND earlier.token = waits.token AND waits.second > earlier.second
), likely AS (
    -- The next waker is the likeliest, but it may only be one that exits when a hung job is killed.
    SELECT wait, likely_waker, if(likely_waker = next_waker, 10, 1) AS weight
    FROM (SELECT wait, recording_id, second, next_waker, unnest(likely_wakers) AS likely_waker FROM borrowed) AS named
    JOIN rules.threads ON threads.recording_id = named.recording_id AND thread = likely_waker
    WHERE rules.part_in(second, start_us, end_us) > 0
)
SELECT recording_id, second, thread, true AS on_cpu, sync_step, samples.resource, samples.detail,
       coalesce(samples.state, 'running') AS state,
       coalesce(samples.in_cuda, ran.in_cuda) AS in_cuda,
       coalesce(samples.cuda_call, ran.cuda_call) AS cuda_call,
       duration_us * coalesce(share, 1) AS duration_us
FROM (SELECT *, cuda_call IS NOT NULL AS is_timed FROM rules.thread_time WHERE state = 'running') AS ran
LEFT JOIN (SELECT *, false AS is_timed FROM samples) AS samples USING (recording_id, second, thread, is_timed)
UNION ALL BY NAME
SELECT * EXCLUDE (token, is_unanswered), false AS on_cpu
FROM waits LEFT JOIN (SELECT DISTINCT recording_id, second, thread, is_polling FROM samples) USING (recording_id, second, thread)
WHERE NOT is_unanswered
UNION ALL BY NAME
SELECT * EXCLUDE (token, is_unanswered, waker, wait, next_waker, likely_wakers, likely_waker, weight, duration_us, ended_by, is_guess),
       if(is_guess, 'guess', ended_by) AS ended_by,       false AS on_cpu, likely_waker AS waker, true AS is_inferred,
       duration_us * coalesce(weight / sum(weight) OVER (PARTITION BY wait), 1) AS duration_us
FROM borrowed LEFT JOIN likely USING (wait);
