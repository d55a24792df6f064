-- One row per recording, GPU and process that held it: from when to when, and for which owner.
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
    SELECT recording_id, gpu_uuid, process, previous_us AS start_us, next_us AS end_us,
           memory_bytes, 0 AS work
    FROM evidence.gpu_holders JOIN polls USING (recording_id, gpu_uuid, ts)
    UNION ALL
    -- Work shows a holder that came and went between two polls.
    SELECT recording_id, gpu_uuid, process, epoch_us(ts) - 1000000, epoch_us(ts), NULL, busy_percent
    FROM evidence.gpu_process_samples
    WHERE busy_percent > 0
), only_working_gpu AS (
    SELECT recording_id, any_value(gpu_uuid) AS gpu_uuid
    FROM evidence.gpu_samples
    WHERE busy_percent > 0
    GROUP BY recording_id
    HAVING min(gpu_uuid) = max(gpu_uuid)
), assumed AS (
    -- A driver that names no processes at all: if one GPU worked and the run called CUDA, pair them.
    SELECT recording_id, gpu_uuid, process
    FROM only_working_gpu
    JOIN rules.feeders USING (recording_id)
    ANTI JOIN polls USING (recording_id, gpu_uuid)
    ANTI JOIN reported USING (recording_id, gpu_uuid)
    WHERE score > 0
), held AS (
    SELECT recording_id, gpu_uuid, process, min(start_us) AS start_us, max(end_us) AS end_us,
           avg(memory_bytes) AS memory_bytes, sum(work) AS work, false AS is_assumed
    FROM reported
    GROUP BY recording_id, gpu_uuid, process
    UNION ALL
    SELECT *, 0, rules.end_us(NULL::TIMESTAMPTZ), NULL, 0, true FROM assumed
)
SELECT recording_id, gpu_uuid, process, memory_bytes, work, is_assumed,
       greatest(held.start_us, processes.start_us, coverage.start_us) AS start_us,
       least(held.end_us, processes.end_us, coverage.end_us) AS end_us,
       -- A process outside any run is its own owner.
       coalesce(processes.run, 'process ' || process) AS owner,
       coalesce(processes.run, CASE WHEN processes.name IS NOT NULL THEN 'pid-' || pid END) AS run,
       coalesce(runs.workload, processes.name) AS workload,
       coalesce(traced, false) AS traced,
       epoch_us(runs.started_at) AS run_start_us,
       least(epoch_us(runs.ended_at), coverage.end_us) AS run_end_us
FROM held
JOIN rules.coverage USING (recording_id, gpu_uuid)
LEFT JOIN rules.processes USING (recording_id, process)
LEFT JOIN rules.runs USING (recording_id, run);
