-- One row per device, owner and unbroken run of whole seconds of one `activity`:
--   work:       a kernel of this owner ran in each of them, however briefly. For a free device, anyone's did.
--   unobserved: some of each was not measured, or lies outside every recording.
--   idle:       neither. On a shared device a neighbour may have worked.
-- It is the same on both bases of sharing.

-- Never NULL, so that it can be joined on.
CREATE MACRO rules.owner_of(run, cause) AS coalesce('run ' || run, if(cause = 'unallocated', 'nobody', 'unknown'));

-- One row per GPU and time that recordings cover without a break.
CREATE VIEW rules.watches AS
SELECT gpu_uuid, min(start_us) AS start_us, max(end_us) AS end_us
FROM (
    SELECT *, count(if(start_us > covered_us, 1, NULL)) OVER (PARTITION BY gpu_uuid ORDER BY start_us) AS watch
    FROM (
        SELECT *, max(end_us) OVER (
            PARTITION BY gpu_uuid ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS covered_us
        FROM rules.wanted
    )
)
GROUP BY gpu_uuid, watch;

CREATE VIEW rules.stretches AS
WITH ragged AS (
    SELECT DISTINCT gpu_uuid, edge_us // 1000000 AS second, true AS is_ragged
    FROM (SELECT gpu_uuid, unnest([start_us, end_us]) AS edge_us FROM rules.watches)
    WHERE edge_us % 1000000 > 0
), marks AS (
    SELECT gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, second,
           bool_or(state = 'busy') AS is_busy,
           -- Less is the rounding of two samples' edges.
           sum(gpu_seconds * portion) FILTER (state = 'unobserved') > 0.001 * sum(gpu_seconds * portion) AS is_unobserved
    FROM rules.coarsely('rules.blocks')
    GROUP BY ALL
), seconds AS (
    SELECT gpu_uuid, device, owner, second, end_second, recording_id, reserved_seconds,
           CASE WHEN has_worked OR (owner = 'nobody' AND is_busy) THEN 'work'
                WHEN is_unobserved OR is_ragged THEN 'unobserved'
                ELSE 'idle' END AS activity
    FROM (
        SELECT gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, rules.owner_of(run, cause) AS owner, second,
               max(end_second) AS end_second, max(recording_id) AS recording_id, sum(gpu_seconds * portion) AS reserved_seconds,
               bool_or(state = 'busy' AND used_seconds > 0) AS has_worked
        FROM rules.coarsely('rules.blocks')
        GROUP BY ALL
    )
    JOIN marks USING (gpu_uuid, device, second)
    LEFT JOIN ragged USING (gpu_uuid, second)
)
SELECT gpu_uuid, device, owner, if(owner LIKE 'run %', owner[5:], NULL) AS run, activity,
       min(second) AS start_s, max(end_second) AS end_s,
       max(recording_id) AS recording_id, sum(reserved_seconds) AS reserved_seconds
FROM (
    SELECT *, end_second - sum(end_second - second) OVER (PARTITION BY gpu_uuid, device, owner, activity ORDER BY second) AS stretch
    FROM seconds
)
GROUP BY gpu_uuid, device, owner, activity, stretch;
