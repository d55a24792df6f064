-- `habits` with the gaps in their meaning filled: time on a CPU is split by that second's
-- samples, and a wait with no waker of its own is shared among the likely ones.
CREATE OR REPLACE TABLE rules.activities AS
WITH sampled AS MATERIALIZED (
    SELECT rules.tick_of(tracer, epoch_us(ts) // 1000000) AS tick, coalesce(crew, thread) AS thread,
           state, resource, in_cuda, detail, cuda_call, samples
    FROM evidence.cpu_samples JOIN rules.tracers USING (recording_id) LEFT JOIN rules.crews USING (recording_id, thread)
    WHERE ts >= rules.hour_start() AND ts < rules.hour_end()
), counted AS MATERIALIZED (
    SELECT tick, thread, sum(samples) AS all_samples,
           -- A loop that yields spends much of its time in its own code too.
           sum(if(state = 'yield' AND NOT in_cuda, samples, 0)) >= greatest(3, sum(if(in_cuda, 0, samples)) / 5) AS is_polling
    FROM sampled
    GROUP BY ALL
), samples AS (
    SELECT * REPLACE (if(state IN ('running', 'yield'), if(is_polling, 'yield', 'running'), state) AS state), samples / all_samples AS share
    FROM sampled JOIN counted USING (tick, thread)
), habits AS NOT MATERIALIZED (
    SELECT * REPLACE (coalesce(token, 0) AS token), rowid AS habit,
           state = 'timer' OR (state = 'futex' AND coalesce(token, 0) <> 0) AS has_timeout,
           coalesce(ended_by, 'open') IN ('open', 'interrupt', 'signal') AND state NOT IN ('running', 'runnable', 'throttled')
               AS is_unanswered
    FROM rules.habits
), lenders AS MATERIALIZED (
    SELECT habit, after_second, next_waker, recent_wakers
    FROM habits JOIN rules.known_wakers USING (recording_id, thread, state, token)
    WHERE is_unanswered AND after_second < rules.hour_end_us() // 1000000 AND until_second >= rules.hour_start_us() // 1000000
), waits AS MATERIALIZED (
    SELECT habit, thread, waker, state IN ('child', 'signal') AS is_for_child, state = 'pipe' AND token <> 0 AS may_guess,
           unnest(series, recursive := true)
    FROM habits
    WHERE is_unanswered AND (waker IS NOT NULL OR is_for_child OR may_guess OR habit IN (SELECT habit FROM lenders))
), offspring AS (
    SELECT tick, thread, list(process) AS children
    FROM (
        SELECT thread, children.process, rules.tick_of(tracer, unnest(rules.hours_seconds(children.start_us, children.end_us))) AS tick
        FROM (SELECT DISTINCT tick // 3600 AS tracer, thread FROM waits WHERE is_for_child OR may_guess)
        JOIN rules.tracers USING (tracer)
        JOIN rules.threads USING (recording_id, thread)
        JOIN rules.processes AS children ON children.recording_id = threads.recording_id AND children.parent = threads.process
    ) SEMI JOIN waits USING (tick, thread)
    GROUP BY ALL
), borrowed AS MATERIALIZED (
    SELECT row_number() OVER () AS wait, waits.habit, tick, duration_us, next_waker,
           -- A pipe that has never delivered anything probably comes from a child.
           may_guess AND waker IS NULL AND after_second IS NULL AND children IS NOT NULL AS is_guess,
           CASE WHEN waker IS NOT NULL THEN [waker]
                WHEN is_for_child THEN [list_max(children)]
                WHEN is_guess THEN children
                ELSE list_distinct(list_append(coalesce(recent_wakers, []), next_waker)) END AS likely_wakers
    FROM waits
    LEFT JOIN offspring USING (tick, thread)
    ASOF LEFT JOIN lenders ON lenders.habit = waits.habit AND rules.second_of(tick) > after_second
), likely AS MATERIALIZED (
    -- The next waker is the likeliest, but it may only be one that exits when a hung job is killed.
    SELECT wait, thread AS likely_waker, if(thread = next_waker, 10, 1) AS weight
    FROM (SELECT wait, tick, tick // 3600 AS tracer, next_waker, unnest(likely_wakers) AS thread FROM borrowed)
    JOIN (FROM rules.threads JOIN rules.tracers USING (recording_id)) USING (tracer, thread)
    WHERE rules.part_in(rules.second_of(tick), start_us, end_us) > 0
)
SELECT recording_id, thread, true AS on_cpu, sync_step, ran.resource, ran.detail, coalesce(ran.state, 'running') AS state,
       coalesce(ran.in_cuda, habits.in_cuda) AS in_cuda, coalesce(ran.cuda_call, habits.cuda_call) AS cuda_call, ran.series
FROM (
    SELECT habit, state, resource, detail, in_cuda, cuda_call, list({tick: tick, duration_us: duration_us * coalesce(share, 1)}) AS series
    FROM (
        SELECT habit, if(cuda_call IS NULL, thread, NULL) AS thread, unnest(series, recursive := true) FROM habits WHERE state = 'running'
    ) LEFT JOIN samples USING (tick, thread)
    GROUP BY ALL
) AS ran JOIN (SELECT * EXCLUDE (series) FROM habits) AS habits USING (habit)
UNION ALL BY NAME
SELECT * EXCLUDE (habit, token, is_unanswered, changed_series, is_guess, likely_waker)
       REPLACE (coalesce(changed_series, series) AS series, if(is_guess, 'guess', ended_by) AS ended_by,
                if(is_unanswered, likely_waker, waker) AS waker),
       false AS on_cpu, is_unanswered AS is_inferred
FROM habits LEFT JOIN (
    SELECT habit, likely_waker, is_guess, list({tick: tick, duration_us: duration_us * coalesce(weight / all_weight, 1)}) AS changed_series
    FROM borrowed LEFT JOIN likely USING (wait) LEFT JOIN (SELECT wait, sum(weight) AS all_weight FROM likely GROUP BY ALL) USING (wait)
    GROUP BY ALL
    UNION ALL BY NAME
    SELECT habit, is_polling, list({tick: tick, duration_us: duration_us}) AS changed_series
    FROM (
        SELECT habit, thread, unnest(series, recursive := true)
        FROM habits
        WHERE state = 'runnable' AND thread IN (SELECT thread FROM counted WHERE is_polling)
    ) LEFT JOIN counted USING (tick, thread)
    GROUP BY ALL
) USING (habit)
WHERE state <> 'running';
