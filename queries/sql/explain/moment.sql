-- One row per cause: its share of the GPUs' time around the moment that was asked for. Free GPUs count only if all were.
WITH parts AS (
    SELECT cause, resource, sum(gpu_seconds) AS seconds
    FROM timeline
    WHERE ts >= $start::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ AND NOT list_contains(string_split($devices, ','), coalesce(mig_uuid, gpu_uuid))
    GROUP BY cause, resource
    QUALIFY cause <> 'unallocated' OR count(*) OVER () = 1
)
SELECT cause, resource, round(seconds / sum(seconds) OVER (), 6) AS share FROM parts ORDER BY share DESC, cause, resource
