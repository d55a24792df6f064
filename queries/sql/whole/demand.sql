-- One row per run and second with a request: for how long any was open, and a call as well.
CREATE TABLE rules.demand AS
WITH slices AS (
    SELECT recording_id, run, second, kind, resource,
           greatest(start_us, second * 1000000) AS start_us, least(end_us, (second + 1) * 1000000) AS end_us
    FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM rules.requests)
), unions AS (
    -- Each slice counts from where those that began before it have ended.
    SELECT *, greatest(end_us - greatest(start_us, max(end_us) OVER earlier), 0) AS either_us,
           greatest(end_us - greatest(start_us, max(end_us) OVER earlier_of_kind), 0) AS own_us
    FROM slices
    WINDOW earlier AS (PARTITION BY recording_id, run, second ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
           earlier_of_kind AS (PARTITION BY recording_id, run, second, kind ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT recording_id, run, second, sum(own_us) FILTER (kind = 'request') AS open_us,
       sum(own_us) - sum(either_us) AS call_us,
       arg_max(resource, (own_us, resource)) FILTER (kind = 'call') AS peer
FROM unions
GROUP BY ALL
HAVING open_us > 0;
