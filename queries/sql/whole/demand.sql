-- One row per run and second with a request: for how long any was open, and for how long a call was.
CREATE TABLE rules.demand AS
WITH slices AS (
    SELECT recording_id, run, second, kind, resource,
           greatest(start_us, second * 1000000) AS start_us, least(end_us, (second + 1) * 1000000) AS end_us
    FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM rules.requests)
), unions AS (
    -- Each slice counts from where those that began before it have ended.
    SELECT *, greatest(end_us - greatest(start_us, max(end_us) OVER earlier), 0) AS open_us,
           greatest(end_us - greatest(start_us, max(end_us) FILTER (kind = 'call') OVER earlier), 0) AS call_us
    FROM slices
    WINDOW earlier AS (
        PARTITION BY recording_id, run, second ORDER BY start_us, end_us, kind
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT recording_id, run, second, sum(open_us) AS open_us,
       coalesce(sum(call_us) FILTER (kind = 'call'), 0) AS call_us,
       arg_max(resource, (call_us, resource)) FILTER (kind = 'call') AS peer
FROM unions
GROUP BY ALL;
