-- One row per GPU or slice, owner and unbroken stretch of seconds in which that owner ran no kernel.
CREATE VIEW idle_episodes AS
WITH stretches AS MATERIALIZED (
    FROM rules.stretches
), episodes AS MATERIALIZED (
    SELECT *, row_number() OVER () AS episode
    FROM (
        SELECT *, if(lead(start_s) OVER in_order = end_s, lead(activity) OVER in_order, NULL) AS followed_by
        FROM stretches
        WINDOW in_order AS (PARTITION BY gpu_uuid, device, owner ORDER BY start_s)
    )
    WHERE activity = 'idle'
), charged AS (
    SELECT episode, state, cause, resource, source, confidence, team, is_warm_pool,
           min(second) AS first_second, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost,
           sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds
    FROM (
        SELECT *, coalesce(mig_uuid, gpu_uuid) AS device, rules.owner_of(run, cause) AS owner
        FROM rules.entries
        WHERE state <> 'unobserved' AND is_at_rest IS NOT FALSE
    ) AS entries
    ASOF JOIN episodes
      ON entries.gpu_uuid = episodes.gpu_uuid AND entries.device = episodes.device AND entries.owner = episodes.owner
     AND second >= start_s
    WHERE second < end_s
    GROUP BY ALL
), summed AS (
    SELECT episode, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(unpriced_seconds) AS unpriced_seconds,
           sum(if(state = 'busy', gpu_seconds, 0)) AS neighbour_seconds,
           arg_min_null(team, first_second) AS team, bool_or(is_warm_pool) AS is_warm_pool
    FROM charged
    GROUP BY episode
), leaders AS (
    SELECT episode, cause, resource, source, confidence
    FROM (
        SELECT *, sum(gpu_seconds) OVER (PARTITION BY episode, cause) AS of_cause,
               sum(gpu_seconds) OVER (PARTITION BY episode, cause, resource) AS of_resource
        FROM charged
        WHERE state = 'idle'
    )
    QUALIFY row_number() OVER (
        PARTITION BY episode ORDER BY of_cause DESC, cause, of_resource DESC, resource, gpu_seconds DESC, confidence, source
    ) = 1
), named AS (
    SELECT run, arg_max(workload, end_second) AS workload FROM rules.blocks WHERE run IS NOT NULL GROUP BY run
), successors AS (
    -- What the device did in the second after an episode, where its owner has gone.
    SELECT gpu_uuid, device, start_s AS end_s, bool_or(activity = 'unobserved') AS turns_unobserved FROM stretches GROUP BY ALL
), endings AS (
    SELECT DISTINCT gpu_uuid, end_us // 1000000 AS end_s, true AS is_last FROM rules.watches
)
SELECT make_timestamptz(start_s * 1000000) AS started_at, make_timestamptz(end_s * 1000000) AS ended_at,
       (end_s - start_s)::DOUBLE AS seconds,
       cluster, host, gpu_uuid, gpu_model, nullif(device, gpu_uuid) AS mig_uuid,
       if(summed.episode IS NULL, runs.team, summed.team) AS team, namespace, named.workload, run,
       coalesce(cause, 'unknown') AS cause,
       if(cause IS NULL, 'a neighbour kept the GPU busy', resource) AS resource,
       coalesce(source, 'nvml') AS source, coalesce(confidence, 'low') AS confidence,
       coalesce(gpu_seconds, 0) AS gpu_seconds, cost,
       coalesce(unpriced_seconds, 0) AS unpriced_seconds, coalesce(neighbour_seconds, 0) AS neighbour_seconds,
       coalesce(is_warm_pool, false) AS is_warm_pool,
       CASE WHEN followed_by = 'work' AND owner <> 'nobody' THEN 'work'
            WHEN is_last THEN 'end_of_evidence'
            WHEN followed_by = 'unobserved' OR (owner = 'nobody' AND turns_unobserved) THEN 'unobserved'
            WHEN owner = 'nobody' THEN 'allocated'
            ELSE 'released' END AS ended_by,
       labels
FROM episodes
JOIN (SELECT recording_id, gpu_uuid, cluster, host, gpu_model FROM rules.coverage) USING (recording_id, gpu_uuid)
LEFT JOIN summed USING (episode)
LEFT JOIN leaders USING (episode)
LEFT JOIN named USING (run)
LEFT JOIN (SELECT DISTINCT ON (run) run, team, namespace, labels FROM rules.runs ORDER BY run, ended_at NULLS LAST, recording_id DESC) AS runs USING (run)
LEFT JOIN successors USING (gpu_uuid, device, end_s)
LEFT JOIN endings USING (gpu_uuid, end_s);

COMMENT ON VIEW idle_episodes IS 'Each unbroken idle stretch of a GPU and owner, with its leading cause, its cost and what ended it.';
