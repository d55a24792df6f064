-- One row per GPU or slice of the episode: how busy it was before and during it, and its leading cause with that cause's chain.
WITH parts AS MATERIALIZED (
    SELECT coalesce(mig_uuid, gpu_uuid) AS device, mig_uuid, gpu_uuid, host, gpu_model, run, workload, ts >= $start::TIMESTAMPTZ AS is_during,
           state, cause, resource, source, confidence, sum(gpu_seconds) AS seconds, sum(cost) AS spent,
           sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced
    FROM timeline
    WHERE ts >= $before::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ AND list_contains(string_split($devices, ','), device)
    GROUP BY ALL
), totals AS (
    SELECT device, mig_uuid, gpu_uuid, min(host) AS host, min(gpu_model) AS gpu_model,
           arg_max(run, (is_during, seconds, run)) AS run, arg_max(workload, (is_during, seconds, workload)) AS workload,
           sum(if(state = 'busy', seconds, 0)) FILTER (NOT is_during) / sum(seconds) FILTER (NOT is_during AND state <> 'unobserved') AS busy_before,
           sum(if(state = 'busy', seconds, 0)) FILTER (is_during) / sum(seconds) FILTER (is_during AND state <> 'unobserved') AS busy_during,
           sum(if(is_during AND state = 'idle', seconds, 0)) AS idle_seconds,
           sum(if(is_during AND state = 'unobserved', seconds, 0)) AS unobserved_seconds,
           sum(if(is_during AND state = 'idle', spent, spent * 0)) AS idle_cost,
           sum(if(is_during AND state = 'idle', unpriced, 0)) AS unpriced_seconds
    FROM parts
    GROUP BY device, mig_uuid, gpu_uuid
), causes AS (
    -- The cause that grew most, which need not be the largest.
    SELECT device, cause, resource, arg_max(source, (is_during, seconds, source)) AS source,
           arg_max(confidence, (is_during, seconds, confidence)) AS confidence,
           sum(seconds / whole * if(is_during, 1, -1)) AS growth, sum(growth) OVER (PARTITION BY device, cause) AS cause_growth
    FROM (SELECT *, sum(seconds) OVER (PARTITION BY device, is_during) AS whole FROM parts)
    WHERE state <> 'busy'
    GROUP BY device, cause, resource
    HAVING bool_or(is_during)
), leading_causes AS (
    FROM causes QUALIFY row_number() OVER (PARTITION BY device ORDER BY cause_growth DESC, growth DESC, cause, resource) = 1
), chains AS (
    SELECT gpu_uuid AS card, cause AS chain_cause, resource AS chain_resource, chain AS wait_chain
    FROM wait_chains
    WHERE ts > $start::TIMESTAMPTZ - INTERVAL 1 MINUTE AND ts < $end::TIMESTAMPTZ AND list_contains(string_split($gpus, ','), gpu_uuid)
    GROUP BY gpu_uuid, cause, resource, chain
    QUALIFY row_number() OVER (PARTITION BY gpu_uuid, cause, resource ORDER BY sum(gpu_seconds) DESC, chain) = 1
)
SELECT totals.*, run_ended_us, gpu_index, cause, resource, source, confidence, wait_chain
FROM totals
LEFT JOIN leading_causes USING (device)
LEFT JOIN (SELECT run, max(epoch_us(ended_at)) AS run_ended_us FROM runs GROUP BY run) USING (run)
LEFT JOIN chains ON card = gpu_uuid AND chain_cause = cause AND chain_resource IS NOT DISTINCT FROM resource
LEFT JOIN (SELECT gpu_uuid, arg_max(gpu_index, ts) AS gpu_index FROM evidence.gpus GROUP BY gpu_uuid) USING (gpu_uuid)
ORDER BY device
