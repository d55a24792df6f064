-- One row per question about a server whose feeder waited with a request open: how much of that was `batching`.
--
-- What ends a wait in a batching window says nothing: it is a time-out or one more request. So this goes by
-- what is left. The work of the threads that the feeder waits for, or that hold requests, comes first. The
-- rest is `batching` as far as one of those threads was on a timer, or the server said that requests queued.
-- A thread that sleeps with a request of its own in hand is on no such timer, unless it leads a batch: it is the
-- only one asleep, and the server answers its requests several at a time.
CREATE OR REPLACE TABLE rules.batches AS
WITH RECURSIVE held AS MATERIALIZED (
    SELECT question, recording_id, owner AS run, second, tick, feeder, doubt, is_sampled, is_by_gauges, waiting_us, call_us,
           sum(if(is_passive, held_us, 0)) AS passive_us,
           sum(if(is_passive AND cause = 'sleep' AND NOT in_loop, held_us, 0)) AS asleep_us,
           sum(if(cause = 'gil', held_us, 0)) AS gil_us,
           -- On a GPU that mostly works, requests queue for it and not for a batch.
           sum(if(cause = 'polling' AND busy_us < 500000, held_us, 0)) AS polling_us
    FROM (
        -- The members of a crew wait side by side.
        SELECT *, open_us * if(feeder < 0, least((1000000 - busy_us) / sum(left_us) OVER (PARTITION BY question), 1), 1) AS held_us
        FROM rules.server_delays JOIN rules.questions USING (question)
        WHERE may_batch
    )
    GROUP BY ALL
    HAVING passive_us + polling_us > 5000
), asked AS MATERIALIZED (
    FROM rules.requests WHERE kind = 'request' AND rules.is_in_hour(start_us, end_us)
), handlers AS MATERIALIZED (
    SELECT question, coalesce(crew, thread) AS thread, bool_or(is_answered OR end_us - start_us < 5000000) AS answers
    FROM (
        SELECT *, unnest(rules.hours_seconds(start_us, end_us)) AS second
        FROM asked
    )
    JOIN held USING (recording_id, run, second)
    LEFT JOIN rules.crews USING (recording_id, thread)
    GROUP BY ALL
), mixes AS NOT MATERIALIZED (
    SELECT * EXCLUDE (recording_id, series), unnest(series, recursive := true) FROM rules.mixes SEMI JOIN held USING (recording_id)
), edges AS MATERIALIZED (
    SELECT DISTINCT question, thread, waker FROM held JOIN mixes USING (tick) WHERE waker IS NOT NULL
), involved AS (
    FROM (SELECT question, feeder AS thread FROM held UNION SELECT question, thread FROM handlers)
    UNION
    SELECT question, waker FROM involved JOIN edges USING (question, thread)
), gatherers AS (
    SELECT recording_id, run, avg(is_together::INTEGER) >= 0.25 AS answers_together
    FROM (
        SELECT *, lag(end_us) OVER (PARTITION BY recording_id, run ORDER BY end_us) > greatest(start_us, end_us - 5000) AS is_together
        FROM asked
    )
    GROUP BY ALL
), parts AS (
    SELECT *, coalesce(is_handler AND cause = 'sleep' AND NOT in_loop, false) AS is_asleep,
           coalesce(answers_together AND sum(if(is_asleep, duration_us, 0)) OVER (PARTITION BY question) <= asked_us, false) AS is_led,
           is_asleep AND NOT is_led AS is_nap,
           -- Handlers that sleep, and never block on another thread, are polling for their results.
           thread <> feeder AND sum(if(is_handler AND waker IS NOT NULL, duration_us, 0)) OVER of_run
               < sum(if(is_asleep, duration_us, 0)) OVER of_run / 200 AS handlers_poll,
           -- A wait on a pipe does not show its time-out until one runs out.
           is_timed OR (state IN ('pipe', 'unix_socket') AND NOT in_loop
                        AND bool_or(has_timed_out) OVER (PARTITION BY recording_id, thread, state)) AS is_on_timer
    FROM involved
    JOIN held USING (question)
    JOIN mixes USING (tick, thread)
    LEFT JOIN (SELECT *, true AS is_handler FROM handlers) USING (question, thread)
    LEFT JOIN gatherers USING (recording_id, run)
    LEFT JOIN (SELECT recording_id, run, second, open_us AS asked_us FROM rules.demand WHERE rules.is_of_hour(second))
        USING (recording_id, run, second)
    WINDOW of_run AS (PARTITION BY recording_id, run)
), threads AS (
    SELECT question, thread, thread = feeder AS is_feeder,
           sum(if(relation = 'compute' AND cause <> 'polling', duration_us, 0)) AS running_us,
           sum(duration_us) FILTER (
               cause IN ('cpu', 'cpu_contention', 'cpu_throttled', 'storage', 'memory_pressure', 'vram_alloc', 'peer_wait')
                   AND relation NOT IN ('spin', 'gpu_wait')
               -- With no request in hand, a thread on a Unix socket is waiting for one.
               OR (cause = 'lock' AND (confidence = 'high' OR state = 'file_lock') AND (state <> 'unix_socket' OR is_handler))
           ) AS own_us,
           -- What is already `network` is not counted again.
           coalesce(own_us, 0) + greatest(sum(if(cause = 'network' AND NOT in_loop, duration_us, 0)) - any_value(call_us), 0) AS working_us,
           sum(if(is_nap AND NOT handlers_poll, duration_us, 0)) AS nap_us,
           sum(if((is_on_timer AND is_handler IS NULL AND waker IS DISTINCT FROM feeder) OR (is_asleep AND is_led), duration_us, 0)) AS timer_us,
           -- A loop around `select` or `poll` shows as a wait on one of its sockets.
           sum(if((in_loop AND state <> 'outbound_socket') OR (state = 'inbound_socket' AND is_handler AND thread = feeder),
                  duration_us, 0)) AS loop_us
    FROM parts
    GROUP BY question, thread, feeder
), summed AS (
    -- Threads on CPUs take turns, whereas many can be blocked at once.
    SELECT question, max(timer_us) AS timer_us, max(loop_us) AS loop_us,
           coalesce(sum(running_us) FILTER (NOT is_feeder), 0) AS computing_us,
           coalesce(max(working_us) FILTER (NOT is_feeder), 0) AS longest_work_us,
           coalesce(max(working_us + nap_us) FILTER (NOT is_feeder), 0) AS work_and_naps_us,
           bool_or(is_feeder AND nap_us > 0) AS feeder_naps,
           arg_max(thread, (working_us + nap_us, thread)) FILTER (NOT is_feeder AND working_us + nap_us > 0) AS worker
    FROM threads
    GROUP BY ALL
), weighed AS (
    SELECT *, passive_us - if(feeder_naps, asleep_us, 0) AS awake_us,
           -- The feeder's waits for the GIL already account for as much of the others' work.
           greatest(computing_us, longest_work_us) - least(gil_us, computing_us) AS work_us,
           -- `/proc` does not show which waits have a time-out.
           least(awake_us - greatest(work_us, work_and_naps_us - least(gil_us, computing_us)),
                 if(is_sampled, awake_us, greatest(timer_us, loop_us))) AS by_timers_us,
           least(passive_us + polling_us - work_us, waiting_us) AS by_queue_us,
           by_queue_us > by_timers_us AS is_by_queue,
           greatest(by_timers_us, by_queue_us) AS unexplained_us,
           -- Less is the slack in handing a request from thread to thread.
           if(unexplained_us > greatest(passive_us / 5, 5000), unexplained_us, 0) AS batching_us
    FROM held JOIN summed USING (question)
    -- A stream that is only ever read, such as a camera's, holds no request.
    WHERE is_by_gauges OR waiting_us > 0 OR question IN (SELECT question FROM handlers WHERE answers)
)
SELECT question, worker, feeder_naps, is_by_queue,
       batching_us / greatest(if(is_by_queue, passive_us + polling_us, awake_us), 1) AS batching_share,
       is_by_queue AND polling_us > 0 AS takes_polling,
       -- A feeder that polls queues for the GIL after each sleep, only to find that a handler is not done yet.
       gil_us <= least(computing_us, asleep_us) AS polls_for_gil,
       least(doubt, CASE WHEN waiting_us > 0 THEN if(is_by_gauges, 'medium', 'high')
                         WHEN timer_us >= batching_us / 2 THEN 'medium'
                         ELSE 'low' END::rules.confidence) AS batching_confidence
FROM weighed;
