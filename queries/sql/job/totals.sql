-- One row: the verdict.
SELECT count(DISTINCT gpu_uuid) AS gpus, if(count(DISTINCT gpu_model) = 1, min(gpu_model), NULL) AS gpu_model,
       max(team) AS team, arg_max(workload, gpu_seconds) AS workload,
       coalesce(sum(gpu_seconds), 0) AS gpu_seconds,
       coalesce(sum(gpu_seconds) FILTER (state = 'busy'), 0) AS busy_seconds,
       coalesce(sum(gpu_seconds) FILTER (state = 'idle'), 0) AS idle_seconds,
       coalesce(sum(gpu_seconds) FILTER (state = 'unobserved'), 0) AS unobserved_seconds,
       coalesce(sum(gpu_seconds) FILTER (is_shared), 0) > 0 AS is_shared,
       coalesce(bool_or(source = 'proc'), false) AS is_estimated,
       sum(cost) AS cost, sum(if(state = 'idle', cost, cost * 0)) AS idle_cost,
       coalesce(sum(unpriced_seconds), 0) / 3600 AS unpriced_hours,
       coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated
FROM rules.job_time
