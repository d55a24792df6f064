-- One row per dimension, group and cause. Past the first $1 groups of a dimension, one group stands for the rest.
-- `name` is NULL for time that has none; `is_free` tells the time that nobody held from the rest of that.
WITH keyed AS (
    SELECT unnest([
               {dimension: 'team', name: team, detail: NULL::VARCHAR},
               {dimension: 'workload', name: workload, detail: if(workload IS NULL, NULL, nullif(concat_ws(' · ', team, nullif(namespace, team)), ''))},
               {dimension: 'model', name: sums.gpu_model, detail: NULL},
               {dimension: 'phase', name: phase, detail: NULL},
               {dimension: 'source', name: source, detail: NULL},
               {dimension: 'host', name: sums.host, detail: sums.cluster},
               {dimension: 'gpu', name: title, detail: concat_ws(' · ', gpus.gpu_model, gpu_uuid)}
           ], recursive := true),
           gpu_uuid, state, cause, gpu_seconds, cost, unpriced_seconds
    FROM overview.sums JOIN overview.gpus USING (gpu_uuid)
), weighed AS (
    SELECT *, name IS NULL AND cause = 'unallocated' AS is_free,
           sum(if(dimension IN ('host', 'gpu'), NULL, cost)) OVER own AS own_cost,
           sum(if(dimension IN ('host', 'gpu') AND state <> 'idle', 0, gpu_seconds)) OVER own AS own_seconds
    FROM keyed
    WINDOW own AS (PARTITION BY dimension, name, detail, name IS NULL AND cause = 'unallocated')
), ranked AS (
    SELECT *, dense_rank() OVER (
               PARTITION BY dimension
               ORDER BY if(dimension = 'phase', list_position(['startup', 'model_load', 'work', 'tail'], name), NULL),
                        round(own_cost, 6) DESC, round(own_seconds, 3) DESC, name, detail, is_free
           ) AS rank,
           least(rank, $1 + 1) AS place
    FROM weighed
), groups AS (
    SELECT dimension, place, count(DISTINCT rank) AS members, count(DISTINCT gpu_uuid) AS gpus,
           if(members = 1, min(name), NULL) AS name, if(members = 1, min(detail), NULL) AS detail, bool_and(is_free) AS is_free
    FROM ranked
    GROUP BY dimension, place
)
FROM groups JOIN (
    SELECT dimension, place, state, cause, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(unpriced_seconds) AS unpriced_seconds
    FROM ranked
    GROUP BY ALL
) USING (dimension, place)
ORDER BY dimension, place, cause
