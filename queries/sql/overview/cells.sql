-- One row per lane and bucket of time: its seconds by state, its three largest idle causes, its leading
-- workload, resource and phase, and the means of its readings. Rust reads the columns by position.
WITH parts AS MATERIALIZED (
    SELECT gpu_uuid, overview.bucket_of(epoch_us(ts)) AS bucket, state, cause, resource, workload, phase, sum(gpu_seconds) AS seconds
    -- The longest step of UTC that straddles no two buckets.
    FROM rules.ledger_by(1000000 * gcd(getvariable('whyidle_step')::BIGINT, getvariable('whyidle_offset')::BIGINT))
    GROUP BY ALL
), mixes AS (
    SELECT gpu_uuid, bucket,
           sum(if(state = 'busy', seconds, 0)) AS busy, sum(if(state = 'idle', seconds, 0)) AS idle,
           sum(if(state = 'unobserved', seconds, 0)) AS unobserved,
           arg_max({cause: cause, seconds: seconds}, (seconds, cause), 3) FILTER (state = 'idle') AS top,
           arg_max_null(resource, (state = 'idle', seconds, cause)) FILTER (state <> 'busy') AS resource
    FROM (
        SELECT gpu_uuid, bucket, state, cause, sum(part) AS seconds, arg_max_null(resource, (part, resource)) AS resource
        FROM (SELECT gpu_uuid, bucket, state, cause, resource, sum(seconds) AS part FROM parts GROUP BY ALL)
        GROUP BY gpu_uuid, bucket, state, cause
    )
    GROUP BY gpu_uuid, bucket
), owners AS (
    SELECT gpu_uuid, bucket, arg_max(workload, (seconds, workload, phase)) AS workload,
           arg_max_null(phase, (seconds, workload, phase)) AS phase
    FROM (SELECT gpu_uuid, bucket, workload, phase, sum(seconds) AS seconds FROM parts WHERE workload IS NOT NULL GROUP BY ALL)
    GROUP BY gpu_uuid, bucket
), readings AS (
    SELECT gpu_uuid, overview.bucket_of(epoch_us(ts)) AS bucket,
           avg(memory_used_bytes) / 2 ** 30 AS memory_gib, avg(power_watts) AS watts, avg(temperature_c) AS celsius
    FROM gpu_metrics
    GROUP BY ALL
), scrapes AS (
    -- A server made nothing before it had a GPU.
    SELECT recording_id, server, model, gpu_uuid, greatest(samples.start_us, held_us) AS from_us, end_us AS to_us,
           output_tokens * 1e6 / (to_us - from_us) AS rate
    FROM rules.server_samples AS samples
    JOIN (SELECT recording_id, server, gpu_uuid, min(start_us) AS held_us FROM rules.server_gpus GROUP BY ALL) USING (recording_id, server)
    WHERE samples.start_us IS NOT NULL AND output_tokens IS NOT NULL AND from_us < to_us
), rates AS (
    SELECT recording_id, server, model, gpu_uuid, bucket, weighted_avg(rate, weight) AS rate, min(from_us) AS from_us, max(to_us) AS to_us, sum(weight) AS weight
    FROM (
        SELECT *, least(to_us, overview.start_us_of(bucket + 1)) - greatest(from_us, overview.start_us_of(bucket)) AS weight
        FROM (SELECT *, unnest(range(overview.bucket_of(from_us), overview.bucket_of(to_us - 1) + 1)) AS bucket FROM scrapes)
    )
    GROUP BY recording_id, server, model, gpu_uuid, bucket
), tokens AS (
    -- Servers that share a GPU add up, over the time in which any was scraped. Recordings that saw the same server do not.
    SELECT gpu_uuid, bucket, max(rate) AS tokens_per_second
    FROM (
        SELECT recording_id, gpu_uuid, bucket,
               sum(rate * weight) / (least(max(to_us), overview.start_us_of(bucket + 1)) - greatest(min(from_us), overview.start_us_of(bucket))) AS rate
        FROM rates
        GROUP BY recording_id, gpu_uuid, bucket
    )
    GROUP BY gpu_uuid, bucket
)
SELECT lane, bucket, busy, idle, unobserved,
       top[1].cause, top[1].seconds, top[2].cause, top[2].seconds, top[3].cause, top[3].seconds,
       coalesce(workloads.id, if(workload IS NULL, 0, 65535))::USMALLINT, coalesce(resources.id, 0)::USMALLINT,
       coalesce(list_position(['startup', 'model_load', 'work', 'tail'], phase), 0)::UTINYINT,
       memory_gib, watts, celsius, tokens_per_second
FROM mixes JOIN overview.lanes USING (gpu_uuid)
LEFT JOIN owners USING (gpu_uuid, bucket) LEFT JOIN readings USING (gpu_uuid, bucket) LEFT JOIN tokens USING (gpu_uuid, bucket)
LEFT JOIN overview.names AS workloads ON workloads.name = workload
LEFT JOIN overview.names AS resources ON resources.name = resource
