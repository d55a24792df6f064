-- One row per thread and way of spending time, with its `series`: for how long in each of the seconds in question.
--
-- A thread does the same few things all hour. So what is true of a habit is worked out once, and only numbers are
-- handled second by second.
CREATE OR REPLACE TABLE rules.habits AS
WITH of_threads AS (
    SELECT recording_id, thread, state, resource, token, in_cuda, ended_by, waker, detail, cuda_call, sync_step,
           list({tick: tick, duration_us: duration_us::DOUBLE}) AS series
    FROM (
        SELECT recording_id, epoch_us(ts) // 1000000 AS second, thread, state, resource, token, in_cuda,
               ended_by, waker, detail, cuda_call, sync_step, duration_us
        FROM evidence.thread_sums
        WHERE ts >= rules.hour_start() AND ts < rules.hour_end()
        UNION ALL
        SELECT recording_id, second, thread, state, resource, token, in_cuda,
               ended_by, waker, detail, cuda_call, sync_step, rules.part_in(second, start_us, end_us)
        FROM (
            SELECT *, unnest(rules.hours_seconds(start_us, end_us)) AS second
            FROM rules.spans LEFT JOIN (SELECT *, true AS is_actor FROM rules.actors) USING (recording_id, thread)
            -- Any thread that runs may hold the GIL.
            WHERE rules.is_in_hour(start_us, end_us) AND (is_actor OR state = 'running')
        )
    ) JOIN (SELECT DISTINCT recording_id, second, tick FROM rules.questions) USING (recording_id, second)
    GROUP BY ALL
)
-- A member of a crew that waits for a request is off duty. A daemon traces other runs too, but to
-- this one they are outsiders: a call to a server is `network`, whatever that server does.
SELECT of_threads.* REPLACE (
    coalesce(own.crew, of_threads.thread) AS thread,
    if(run <> wakers_run, NULL, coalesce(wakers.crew, of_threads.waker)) AS waker,
    if(run <> wakers_run, 'outsider', ended_by) AS ended_by
)
FROM of_threads
LEFT JOIN (SELECT recording_id, thread, run FROM rules.threads) USING (recording_id, thread)
LEFT JOIN (SELECT recording_id, thread AS waker, run AS wakers_run FROM rules.threads) USING (recording_id, waker)
LEFT JOIN rules.crews AS own USING (recording_id, thread)
LEFT JOIN rules.crews AS wakers ON wakers.recording_id = of_threads.recording_id AND wakers.thread = of_threads.waker
WHERE own.crew IS NULL OR state <> 'inbound_socket';
