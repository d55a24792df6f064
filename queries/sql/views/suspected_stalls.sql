-- One row per waiting GPU and stall. The ledger has this time as `busy`.
CREATE VIEW suspected_stalls AS
WITH stalls AS MATERIALIZED (
    SELECT row_number() OVER () AS stall, * FROM rules.stalls
), sides AS MATERIALIZED (
    SELECT stall, start_us, end_us, is_own, if(is_own, gpu_uuid, late_gpu_uuid) AS gpu_uuid, unnest(rules.hours_of(start_us, end_us)) AS hour
    FROM stalls, (VALUES (true), (false)) AS sides (is_own)
), nearby AS (
    FROM (SELECT *, second // 3600 AS hour FROM rules.priced_blocks) SEMI JOIN sides USING (gpu_uuid, hour)
), seconds AS MATERIALIZED (
    SELECT stall, is_own, state, cause, resource, cost, gpu_seconds,
           portion * rules.overlap_us(second * 1000000, end_second * 1000000, start_us, end_us) / 1e6 / (end_second - second) AS part
    FROM sides JOIN rules.evenly('nearby') USING (gpu_uuid, hour)
    WHERE end_second * 1000000 > start_us AND second * 1000000 < end_us
), spent AS (
    SELECT stall, sum(gpu_seconds * part) AS gpu_seconds, sum(cost * part) AS cost
    FROM seconds
    WHERE is_own AND state = 'busy'
    GROUP BY stall
), reasons AS (
    SELECT stall, cause AS late_cause, resource AS late_resource
    FROM seconds
    WHERE NOT is_own AND state <> 'busy'
    GROUP BY stall, cause, resource
    QUALIFY row_number() OVER (PARTITION BY stall ORDER BY sum(gpu_seconds * part) DESC, cause, resource) = 1
)
SELECT make_timestamptz(start_us) AS ts, make_timestamptz(end_us) AS end_ts, cluster, host, gpu_uuid, run, workload,
       late_host, late_gpu_uuid, late_gpu_index, late_run,
       CASE WHEN late_cause = 'gpu_fault' THEN 'faulted'
            WHEN late_cause = 'unobserved' THEN 'unobserved'
            WHEN late_end_us > (start_us + end_us) // 2 THEN 'idle'
            WHEN late_cause IS NULL THEN 'unobserved'
            ELSE 'gone' END AS late_state,
       late_cause, late_resource, gpu_seconds, cost, confidence, tie, memory_busy_percent, power_watts, is_in_cuda
FROM stalls JOIN spent USING (stall) LEFT JOIN reasons USING (stall)
ORDER BY ts, host, gpu_uuid;

COMMENT ON VIEW suspected_stalls IS 'Each time that a GPU read busy while it seemed to wait for a late rank, with that rank and its cause.';
