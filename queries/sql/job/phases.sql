-- One row per stage of the run, in order. Over several hosts GPU time and cost are summed, and the clock
-- times and the load's parts are those of the host that took longest, which the others wait for.
SELECT stage, phase, epoch_us(started_at) AS start_us, epoch_us(ended_at) AS end_us, seconds, host,
       coalesce(sum(gpu_seconds) OVER hosts, 0) AS gpu_seconds, coalesce(sum(busy_seconds) OVER hosts, 0) AS busy_seconds,
       sum(cost) OVER hosts AS cost, cause, resource,
       download_seconds, storage_seconds, vram_seconds, cpu_seconds, read_bytes, read_mb_per_second, mount, storage_kind,
       coalesce(bool_and(is_complete) OVER hosts, false) AS is_complete, starts, token_source,
       epoch_us(min(first_kernel_at) OVER ()) AS first_kernel_us,
       -- A run that started again has a first token each time.
       (SELECT min(token_us) FROM (
           SELECT max(end_us) AS token_us FROM rules.stages
           WHERE run = getvariable('whyidle_job') AND stage = 'first_token'
           GROUP BY life HAVING bool_and(is_complete)
       )) AS first_token_us
FROM phases
WHERE run = getvariable('whyidle_job')
WINDOW hosts AS (PARTITION BY stage)
QUALIFY row_number() OVER (hosts ORDER BY seconds DESC, host) = 1
ORDER BY position
