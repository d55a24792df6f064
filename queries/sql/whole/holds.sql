-- One row per recording, device and unbroken hold of it by one process: when, and for which owner.
CREATE TABLE rules.holds AS
WITH polls AS (
    SELECT recording_id, gpu_uuid, ts,
           coalesce(epoch_us(lag(ts) OVER in_order), 0) AS previous_us,
           rules.end_us(lead(ts) OVER in_order) AS next_us
    FROM evidence.gpu_states
    WHERE holder_count IS NOT NULL
    WINDOW in_order AS (PARTITION BY recording_id, gpu_uuid ORDER BY ts)
), reported AS (
    -- A hold begins and ends somewhere between two polls.
    SELECT recording_id, gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, process, previous_us AS start_us, next_us AS end_us,
           memory_bytes, 0 AS work, kind = 'mps' AS is_mps_client
    FROM evidence.gpu_holders JOIN polls USING (recording_id, gpu_uuid, ts)
    UNION ALL
    -- Work shows a holder that came and went between two polls.
    SELECT recording_id, gpu_uuid, gpu_uuid, process, epoch_us(ts) - 1000000, epoch_us(ts), NULL, busy_percent, false
    FROM evidence.gpu_process_samples
    WHERE busy_percent > 0
), only_working_gpu AS (
    SELECT recording_id, any_value(gpu_uuid) AS gpu_uuid, any_value(device) AS device
    FROM rules.samples
    WHERE busy_percent > 0
    GROUP BY recording_id
    HAVING min(device) = max(device)
), assumed AS (
    -- A driver that names no processes at all: if one GPU worked and a process called CUDA, pair them.
    SELECT recording_id, gpu_uuid, device, process
    FROM only_working_gpu
    JOIN rules.feeders USING (recording_id)
    ANTI JOIN polls USING (recording_id, gpu_uuid)
    ANTI JOIN reported USING (recording_id, device)
    WHERE score > 0
), starts AS (
    SELECT *, start_us > max(end_us) OVER (
        PARTITION BY recording_id, device, process ORDER BY start_us, end_us
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS follows_a_gap
    FROM reported
), held AS (
    SELECT recording_id, gpu_uuid, device, process, min(start_us) AS start_us, max(end_us) AS end_us,
           avg(memory_bytes) AS memory_bytes, sum(work) AS work, bool_or(is_mps_client) AS is_mps_client, false AS is_assumed
    FROM (
        -- Over a growing frame, `count(*) FILTER` takes DuckDB quadratic time.
        SELECT *, count(if(follows_a_gap, 1, NULL)) OVER (
            PARTITION BY recording_id, device, process ORDER BY start_us
        ) AS hold
        FROM starts
    )
    GROUP BY recording_id, gpu_uuid, device, process, hold
    UNION ALL
    SELECT *, 0, rules.end_us(NULL::TIMESTAMPTZ), NULL, 0, false, true FROM assumed
)
SELECT recording_id, gpu_uuid, device, process, tracer_id, traced_process, run, workload, traced_us,
       coalesce(is_command, false) AS is_command,
       memory_bytes, work, is_assumed, is_mps_client, hides_clients IS NOT NULL AS is_mps_server,
       coalesce(traced, false) AND NOT is_mps_server AS traced, coalesce(is_sampled, false) AND NOT is_mps_server AS is_sampled,
       coalesce(owner, 'process ' || process) AS owner,
       greatest(held.start_us, identities.start_us, coverage.start_us) AS start_us,
       least(held.end_us, identities.end_us, coverage.end_us) AS end_us,
       run_start_us,
       least(run_end_us, coverage.end_us) AS run_end_us
FROM held
JOIN rules.coverage USING (recording_id, gpu_uuid)
LEFT JOIN rules.identities USING (recording_id, process)
-- An MPS server holds the card for its clients, and not for itself.
LEFT JOIN rules.mps_servers USING (recording_id, gpu_uuid, process)
WHERE hides_clients IS NOT FALSE;
