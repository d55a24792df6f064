-- One row: the verdict. Held time is all that is not known to be unallocated.
SELECT (SELECT min(start_us) FROM rules.wanted) AS start_us,
       (SELECT max(end_us) FROM rules.wanted) AS end_us,
       count(DISTINCT gpu_uuid) AS gpus,
       count(DISTINCT (cluster, host)) AS hosts,
       sum(gpu_seconds) AS gpu_seconds,
       sum(if(cause <> 'unallocated', gpu_seconds, 0)) AS held_seconds,
       sum(if(state = 'busy', gpu_seconds, 0)) AS busy_seconds,
       sum(if(state = 'idle', gpu_seconds, 0)) AS idle_seconds,
       sum(if(cause = 'unallocated', gpu_seconds, 0)) AS unallocated_seconds,
       sum(if(state = 'unobserved', gpu_seconds, 0)) AS unobserved_seconds,
       sum(cost) AS cost,
       sum(if(state = 'idle', cost, cost * 0)) AS idle_cost,
       sum(unpriced_seconds) / 3600 AS unpriced_hours,
       coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated
FROM rules.sums
