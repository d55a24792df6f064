-- One row: the evidence, and what its idle time was. The four kinds add up to `idle_gpu_hours`.
SELECT (SELECT min(start_us) FROM rules.wanted) AS start_us, (SELECT max(end_us) FROM rules.wanted) AS end_us,
       count(DISTINCT gpu_uuid) AS gpus, count(DISTINCT node) AS hosts,
       sum(gpu_seconds) / 3600 AS gpu_hours, sum(cost) AS cost, sum(unpriced_seconds) / 3600 AS unpriced_hours,
       sum(if(state = 'idle', gpu_seconds, 0)) / 3600 AS idle_gpu_hours, sum(cost) FILTER (state = 'idle') AS idle_cost,
       sum(if(use = 'waiting' AND NOT is_warm, gpu_seconds, 0)) / 3600 AS waiting_gpu_hours,
       sum(if(use = 'free' AND NOT is_warm, gpu_seconds, 0)) / 3600 AS free_gpu_hours,
       sum(if(use IN ('stalled', 'ownerless') AND NOT is_warm, gpu_seconds, 0)) / 3600 AS stalled_gpu_hours,
       sum(if(use = 'ownerless' AND NOT is_warm, gpu_seconds, 0)) / 3600 AS ownerless_gpu_hours,
       sum(if(state = 'idle' AND is_warm, gpu_seconds, 0)) / 3600 AS warm_pool_gpu_hours,
       (SELECT max(end_s - start_s) FROM advice.lulls) AS longest_lull_seconds,
       (SELECT arg_max(cold_start_s, end_s - start_s) FROM advice.lulls JOIN advice.services USING (service)) AS longest_lull_cold_start_seconds,
       (SELECT greatest(min_days - observed_days, 0) FROM advice.patterns WHERE days = 'weekdays') AS weekdays_needed,
       (SELECT greatest(min_days - observed_days, 0) FROM advice.patterns WHERE days = 'weekends') AS weekend_days_needed,
       (SELECT count(*) FROM (
            SELECT service FROM advice.loads GROUP BY service HAVING NOT advice.is_enough(count(DISTINCT minute) FILTER (is_whole))
       )) AS workloads_too_new_to_size,
       EXISTS (FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid) WHERE gpu_model ILIKE '%simulated%') AS simulated
FROM advice.totals_by_owner
