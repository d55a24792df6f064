-- One row per GPU, state, cause and resource of the run's own time. --run alone lets its neighbours' through.
CREATE OR REPLACE TABLE rules.job_time AS
SELECT gpu_uuid, gpu_model, state, cause, resource, source, confidence, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost,
       sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds, arg_max(team, ts) AS team, arg_max(workload, ts) AS workload,
       bool_or(share_method <> 'exclusive') AS is_shared
FROM rules.priced_blocks
WHERE run IN (FROM rules.chosen_runs)
GROUP BY ALL;
