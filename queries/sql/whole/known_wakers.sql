-- One row per thread, kind of wait and time between two seconds in which a traced thread ended such a wait: who did
-- so next, at `until_second`, and who did lately, up to `after_second`. The first and the last are open-ended.
--
-- A wait that times out and is repeated, or that never ends, has no waker of its own, and borrows
-- from here. A timed futex can also be a plain sleep, and its address is soon reused for
-- another lock, so there the waker must have ended at least three of the thread's timed waits,
-- or have ended one by exiting, as in a join.
CREATE TABLE rules.known_wakers AS
WITH waits AS NOT MATERIALIZED (
    SELECT recording_id, thread, state, coalesce(token, 0) AS token, ended_by, waker,
           epoch_us(ts) // 1000000 AS second, second AS last_second, duration_us, coalesce(waits, 1) AS times
    FROM evidence.thread_sums
    UNION ALL
    SELECT recording_id, thread, state, coalesce(token, 0), ended_by, waker,
           start_us // 1000000, end_us // 1000000, end_us - start_us, 1
    FROM rules.spans
), unanswered AS (
    SELECT DISTINCT recording_id, thread, state, token
    FROM waits
    WHERE state IN ('futex', 'pipe', 'unix_socket') AND coalesce(ended_by, 'open') IN ('open', 'interrupt', 'signal')
), answers AS NOT MATERIALIZED (
    FROM waits SEMI JOIN unanswered USING (recording_id, thread, state) WHERE waker <> thread AND ended_by = 'thread'
), pairs AS (
    SELECT recording_id, thread, state, is_untimed, waker, exit_second, state <> 'futex' OR times >= 3 AS is_usual
    FROM (SELECT recording_id, thread, state, token = 0 AS is_untimed, waker, sum(times) AS times FROM answers GROUP BY ALL)
    LEFT JOIN (SELECT recording_id, thread AS waker, exit_second, run AS wakers_run FROM rules.threads) USING (recording_id, waker)
    LEFT JOIN (SELECT recording_id, thread, run FROM rules.threads) USING (recording_id, thread)
    WHERE (run <> wakers_run) IS NOT TRUE
), seconds AS MATERIALIZED (
    SELECT recording_id, thread, state, token, second, arg_max(waker, (duration_us, waker)) AS waker,
           list_distinct(list(waker)) AS wakers
    FROM (SELECT *, token = 0 AS is_untimed FROM answers) SEMI JOIN unanswered USING (recording_id, thread, state, token)
    JOIN pairs USING (recording_id, thread, state, is_untimed, waker)
    WHERE is_usual OR (token <> 0 AND exit_second = last_second)
    GROUP BY ALL
)
SELECT recording_id, thread, state, token, lag(second, 1, -1) OVER in_order AS after_second, second AS until_second, waker AS next_waker,
       list_distinct(flatten(list(wakers) OVER (in_order ROWS BETWEEN 4 PRECEDING AND 1 PRECEDING))) AS recent_wakers
FROM (FROM seconds UNION ALL BY NAME SELECT DISTINCT recording_id, thread, state, token, 1::BIGINT << 62 AS second FROM seconds)
WINDOW in_order AS (PARTITION BY recording_id, thread, state, token ORDER BY second);
