-- One row per run that has a port, and second in which its GPUs worked: whether requests account for that.
CREATE TABLE rules.prompts AS
WITH asked AS (
    SELECT recording_id, run, start_us AS asked_us, end_us AS answered_us, unnest(rules.seconds_of(start_us, end_us)) AS second
    FROM rules.requests
    WHERE kind = 'request'
), work AS (
    SELECT recording_id, run, second, sum(busy_us) / count(DISTINCT device) AS busy_us,
           sum(busy_us) FILTER (is_asked) / sum(busy_us) AS asked_share, bool_or(is_shared) AS is_shared
    FROM (
        SELECT recording_id, run, second, device, any_value(busy_us) AS busy_us, any_value(is_shared) AS is_shared,
               bool_or(asked_us < end_us AND answered_us > start_us) AS is_asked
        FROM rules.port_work LEFT JOIN asked USING (recording_id, run, second)
        GROUP BY recording_id, run, second, device, start_us
    )
    GROUP BY recording_id, run, second
)
SELECT recording_id, run, second,
       -- On a shared device, NVML dates a run's work only to a poll, and counts it in whole samples.
       coalesce(if(is_shared, sum(open_us) OVER wider + 200000 >= sum(busy_us) OVER wider / 2,
                   asked_share >= 0.5 AND sum(open_us) OVER around >= sum(busy_us) OVER around / 2), false) AS is_prompted,
       -- Less than a fiftieth of the time is a health check's kernel, or one that keeps the clocks up.
       NOT is_prompted AND busy_us >= 20000 AS is_unprompted
FROM work LEFT JOIN rules.demand USING (recording_id, run, second)
WINDOW around AS (PARTITION BY recording_id, run ORDER BY second RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING),
       wider AS (PARTITION BY recording_id, run ORDER BY second RANGE BETWEEN 2 PRECEDING AND 2 FOLLOWING);
