-- One row per name of a mark, and one with no name for unmarked time, which comes last. The idlest is first.
WITH sent AS MATERIALIZED (
    -- A session on one run has only that run's marks, under whichever name they were sent.
    SELECT mark, cluster, host, run, is_moment, epoch_us(started_at) AS start_us, start_us + (seconds * 1e6)::BIGINT AS end_us
    FROM marks
    WHERE run = coalesce(getvariable('whyidle_marks_run'), run) OR (SELECT run FROM rules.scope) IS NOT NULL
), outer_marks AS (
    SELECT cluster, host, run, start_us, max(end_us) OVER (PARTITION BY cluster, host, run ORDER BY start_us) AS covered_us
    FROM sent
    WHERE mark = getvariable('whyidle_marks_under')
), counted AS (
    SELECT mark, count(*) FILTER (NOT is_moment) AS spans, count(*) FILTER (is_moment) AS moments,
           min(sent.start_us) AS first_us, sum(end_us - sent.start_us)::DOUBLE / 1e6 AS seconds
    FROM sent ASOF LEFT JOIN outer_marks USING (cluster, host, run, start_us)
    WHERE getvariable('whyidle_marks_under') IS NULL OR sent.start_us <= covered_us - if(is_moment, 0, 1)
    GROUP BY mark
), timed AS (
    SELECT mark, sum(gpu_seconds) AS gpu_seconds, sum(gpu_seconds) FILTER (state = 'busy') AS busy_seconds,
           sum(gpu_seconds) FILTER (state = 'idle') AS idle_seconds, sum(gpu_seconds) FILTER (state = 'unobserved') AS unobserved_seconds,
           sum(cost) AS cost, sum(if(state = 'idle', cost, cost * 0)) AS idle_cost, sum(unpriced_seconds) / 3600 AS unpriced_hours
    FROM rules.mark_sums
    GROUP BY mark
), inclusive AS (
    SELECT mark, sum(gpu_seconds) AS inclusive_seconds
    FROM (SELECT unnest(marks) AS mark, gpu_seconds FROM rules.mark_sums)
    GROUP BY mark
)
SELECT mark, first_us, cost, idle_cost, coalesce(inclusive_seconds, gpu_seconds, 0) AS inclusive_gpu_seconds,
       coalesce(COLUMNS(['spans', 'moments', 'seconds', 'gpu_seconds', 'busy_seconds', 'idle_seconds', 'unobserved_seconds', 'unpriced_hours']), 0)
FROM counted FULL JOIN timed USING (mark) LEFT JOIN inclusive USING (mark)
ORDER BY mark IS NULL, timed.idle_seconds DESC NULLS LAST, inclusive_gpu_seconds DESC, counted.moments DESC, mark
