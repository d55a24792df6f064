-- One row per tick and thread that has evidence in it, or should have.
--
-- What the kernel could not keep is then added to `habits` as `lost`, so that a thread's habits add up to its life in
-- each second. With none of a crew at work, the crew waits for its main thread.
CREATE OR REPLACE TABLE rules.presence AS
WITH needed AS (
    SELECT moment.tick, thread, sum(moment.duration_us) AS recorded_us, bool_or(is_recorded) AS is_recorded,
           bool_or(is_drivers) AS is_drivers, sum(moment.duration_us * is_active::INTEGER) AS active_us
    FROM (
        SELECT unnest(series) AS moment, thread, true AS is_recorded, state IN ('running', 'runnable', 'throttled') AS is_active,
               -- The driver's own thread waits for the GPU, and then wakes those that synchronize.
               state = 'gpu_device' OR (
                   in_cuda AND coalesce(ended_by, '') NOT IN ('thread', 'guess') AND cuda_call IS DISTINCT FROM 'sync'
               ) AS is_drivers
        FROM rules.habits
        UNION ALL
        SELECT {tick: unnest(series).tick, duration_us: 0}, waker, false, false, false FROM rules.habits WHERE waker IS NOT NULL
        UNION ALL
        SELECT {tick: tick, duration_us: 0}, feeder, false, false, false FROM rules.questions
    )
    GROUP BY ALL
)
SELECT tick, thread, is_drivers, active_us,
       -- Less than a millisecond is rounding.
       CASE WHEN rules.part_in(rules.second_of(tick), start_us, end_us) - recorded_us > 1000 AND start_us IS NOT NULL
            THEN rules.part_in(rules.second_of(tick), start_us, end_us) - recorded_us END AS lost_us
FROM (SELECT *, tick // 3600 AS tracer FROM needed)
LEFT JOIN (
    SELECT tracer, thread, start_us, end_us FROM rules.threads JOIN rules.tracers USING (recording_id) WHERE rules.is_in_hour(start_us, end_us)
) USING (tracer, thread)
WHERE is_recorded OR lost_us IS NOT NULL;

INSERT INTO rules.habits BY NAME
SELECT recording_id, thread, if(thread < 0, 'off_duty', 'lost') AS state, false AS in_cuda,
       -- A crew's number is the negative of its process's.
       if(thread < 0, -thread, NULL) AS waker, if(thread < 0, 'thread', NULL) AS ended_by,
       list({tick: tick, duration_us: lost_us}) AS series
FROM rules.presence JOIN rules.tracers ON tracer = tick // 3600
WHERE lost_us IS NOT NULL
GROUP BY recording_id, thread;
