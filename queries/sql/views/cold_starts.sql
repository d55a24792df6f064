-- One row per cluster, host and run whose start was seen, whole or in part.
--
-- A run is ready when its warm-up ends. A server's wait for its first request is the caller's time, and is in no
-- figure. Where a container was restarted, each stage is the mean of its attempts.
CREATE VIEW cold_starts AS
WITH stages AS MATERIALIZED (
    SELECT *, rules.is_start(stage) AS is_start,
           greatest(starts, 1) AS times, seconds / times AS each_seconds
    FROM phases
    WHERE run IS NOT NULL
), summed AS (
    SELECT cluster, host, run,
           arg_min(team, position) AS team, arg_min(namespace, position) AS namespace, arg_min(workload, position) AS workload,
           min(started_at) FILTER (is_start) AS started_at,
           max(ended_at) FILTER (stage = 'first_token' AND is_complete) AS first_token_at,
           bool_and(is_complete) FILTER (is_start) AS is_whole,
           coalesce(max(times) FILTER (is_start), 1) AS attempts,
           coalesce(max(times) FILTER (stage IN ('first_kernel', 'first_token', 'work')), 0) AS successes,
           bool_or(stage IN ('first_token', 'work')) AS has_served,
           sum(each_seconds) FILTER (stage = 'allocated') AS allocated_seconds,
           sum(each_seconds) FILTER (stage = 'process_start') AS process_start_seconds,
           sum(each_seconds) FILTER (stage = 'cuda_context') AS cuda_context_seconds,
           sum(each_seconds) FILTER (stage = 'model_load') AS model_load_seconds,
           sum(each_seconds) FILTER (stage = 'first_kernel') AS first_kernel_seconds,
           sum(each_seconds) FILTER (stage = 'first_token' AND is_complete) AS first_token_seconds,
           sum(each_seconds) FILTER (is_start) AS start_seconds,
           sum(download_seconds / times) FILTER (stage = 'model_load') AS download_seconds,
           sum(storage_seconds / times) FILTER (stage = 'model_load') AS storage_seconds,
           sum(vram_seconds / times) FILTER (stage = 'model_load') AS vram_seconds,
           sum(cpu_seconds / times) FILTER (stage = 'model_load') AS cpu_seconds,
           sum(read_bytes / times) FILTER (stage = 'model_load')::BIGINT AS read_bytes,
           any_value(read_mb_per_second) FILTER (stage = 'model_load') AS read_mb_per_second,
           any_value(mount) FILTER (stage = 'model_load') AS mount,
           any_value(storage_kind) FILTER (stage = 'model_load') AS storage_kind,
           sum(gpu_seconds / times) FILTER (is_start) AS gpu_seconds,
           sum(unpriced_seconds / times) FILTER (is_start) AS unpriced_seconds,
           sum(cost / times) FILTER (is_start) AS cost
    FROM stages
    GROUP BY cluster, host, run
    HAVING bool_or(is_start)
), places AS MATERIALIZED (
    SELECT DISTINCT recording_id, cluster, host FROM rules.coverage
), cards AS (
    SELECT cluster, host, run, count(DISTINCT gpu_uuid) AS gpus,
           string_agg(DISTINCT gpu_model, ' + ' ORDER BY gpu_model) AS gpu_model, max(instance_type) AS instance_type
    FROM (SELECT recording_id, gpu_uuid, run FROM rules.holds UNION SELECT recording_id, gpu_uuid, run FROM rules.allocations)
    JOIN (SELECT recording_id, gpu_uuid, cluster, host, gpu_model FROM rules.coverage) USING (recording_id, gpu_uuid)
    JOIN (SELECT recording_id, instance_type FROM rules.machines) USING (recording_id)
    GROUP BY cluster, host, run
), described AS (
    SELECT cluster, host, run, labels, exit_code, ended_at IS NOT NULL AS has_ended
    FROM rules.runs JOIN places USING (recording_id)
    QUALIFY row_number() OVER (PARTITION BY cluster, host, run ORDER BY ended_at NULLS LAST, started_at DESC) = 1
), scraped AS (
    -- Those that it came up with. An adapter that is loaded later does not rename the start.
    SELECT cluster, host, run, string_agg(DISTINCT model, ' + ' ORDER BY model) AS scraped_model
    FROM (
        FROM rules.server_samples JOIN places USING (recording_id)
        WHERE model <> ''
        QUALIFY end_us = min(end_us) OVER (PARTITION BY cluster, host, run)
    )
    GROUP BY cluster, host, run
)
SELECT started_at, cluster, host, team, namespace, workload, run,
       coalesce(scraped_model, nullif(labels['model'], ''), nullif(labels['whyidle/model'], ''), workload) AS model,
       coalesce(nullif(instance_type, ''), gpu_model) AS instance_type, gpu_model, gpus, storage_kind, mount,
       CASE WHEN has_ended AND NOT has_served AND (successes = 0 OR exit_code <> 0) THEN 'failed'
            WHEN attempts > greatest(successes, 1) THEN 'failed'
            WHEN is_whole AND successes > 0 THEN 'ready'
            ELSE 'partial' END AS outcome,
       allocated_seconds, process_start_seconds, cuda_context_seconds,
       model_load_seconds, download_seconds, storage_seconds, vram_seconds, cpu_seconds,
       first_kernel_seconds, first_token_seconds,
       if(outcome = 'ready', start_seconds, NULL) AS ready_seconds,
       ready_seconds + first_token_seconds AS to_first_token_seconds, first_token_at,
       read_bytes, read_mb_per_second, gpu_seconds, unpriced_seconds, cost,
       if(cost IS NULL, NULL, getvariable('whyidle_currency')::VARCHAR) AS currency, attempts, exit_code, labels
FROM summed
LEFT JOIN cards USING (cluster, host, run)
LEFT JOIN described USING (cluster, host, run)
LEFT JOIN scraped USING (cluster, host, run);

COMMENT ON VIEW cold_starts IS 'Each start of a run: its model, machine and storage, the seconds of each stage, and its cost. Only those with the outcome ready were seen whole.';
