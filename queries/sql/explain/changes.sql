-- One row per figure of the episode's GPUs, before and during it. A cause's figure is its share of their time.
WITH parts AS (
    SELECT ts >= $start::TIMESTAMPTZ AS is_during, cause, resource,
           sum(gpu_seconds) / sum(sum(gpu_seconds)) OVER (PARTITION BY is_during) AS share
    FROM timeline
    WHERE ts >= $before::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ AND list_contains(string_split($devices, ','), coalesce(mig_uuid, gpu_uuid))
    GROUP BY is_during, cause, resource
), shares AS (
    SELECT 'share' AS figure, cause, resource,
           if($before = $start, NULL, sum(if(is_during, 0, share))) AS before, sum(if(is_during, share, 0)) AS during
    FROM parts
    GROUP BY cause, resource
    HAVING cause = 'busy' OR greatest(before, during) >= 0.02
    ORDER BY cause <> 'busy', abs(during - coalesce(before, 0)) DESC, cause, resource
    LIMIT 7
), polls AS (
    SELECT ts >= $start::TIMESTAMPTZ AS is_during, unnest(['power_watts', 'memory_used_bytes', 'temperature_c', 'sm_clock_mhz']) AS figure,
           unnest([avg(power_watts), avg(memory_used_bytes), avg(temperature_c), avg(sm_clock_mhz)]) AS value
    FROM gpu_metrics
    WHERE ts >= $before::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ AND list_contains(string_split($gpus, ','), gpu_uuid)
    GROUP BY is_during
), scrapes AS (
    -- Of the servers on these GPUs. Where two recordings scraped one, their mean.
    SELECT is_during, run, model, sum(output_tokens) * 1e6 / sum(end_us - start_us) AS rate, avg(waiting) AS waiting
    FROM (SELECT *, (start_us + end_us) // 2 >= epoch_us($start::TIMESTAMPTZ) AS is_during FROM rules.server_samples)
    SEMI JOIN (FROM rules.server_gpus WHERE list_contains(string_split($gpus, ','), gpu_uuid)) USING (recording_id, server)
    WHERE (start_us + end_us) // 2 BETWEEN epoch_us($before::TIMESTAMPTZ) AND epoch_us($end::TIMESTAMPTZ) AND end_us > start_us
    GROUP BY ALL
), measures AS (
    FROM polls
    UNION ALL
    SELECT is_during, unnest(['output_tokens_per_second', 'waiting_requests']), unnest([sum(rate), sum(waiting)]) FROM scrapes GROUP BY is_during
)
SELECT figure, cause, resource, round(before, 6) AS before, round(during, 6) AS during
FROM (
    FROM shares
    UNION ALL BY NAME
    SELECT figure, max(value) FILTER (NOT is_during) AS before, max(value) FILTER (is_during) AS during
    FROM measures WHERE value IS NOT NULL GROUP BY figure
)
ORDER BY figure <> 'share', figure, cause <> 'busy', during DESC, cause, resource
