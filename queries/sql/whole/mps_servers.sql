-- One row per recording, card and MPS server on it. NVML credits the server with its clients' work.
--
-- It is known by its name, else as the one process that works on a card whose clients never seem to.
CREATE TABLE rules.mps_servers AS
WITH listed AS (
    SELECT recording_id, gpu_uuid, process, bool_or(is_client) AS is_client, bool_or(works) AS works
    FROM (
        SELECT recording_id, gpu_uuid, process, kind = 'mps' AS is_client, false AS works FROM evidence.gpu_holders
        UNION
        SELECT recording_id, gpu_uuid, process, false, true FROM evidence.gpu_process_samples WHERE busy_percent > 0
    )
    GROUP BY ALL
), named AS (
    SELECT *, coalesce(starts_with(name, 'nvidia-cuda-mps'), false) AS has_the_name
    FROM listed LEFT JOIN rules.processes USING (recording_id, process)
)
SELECT recording_id, gpu_uuid, process,
       -- Where NVML never names a client, a server that works is all that is known of them.
       works AND bool_and(has_the_name) OVER card AS hides_clients
FROM named
WINDOW card AS (PARTITION BY recording_id, gpu_uuid)
QUALIFY has_the_name OR (
    works AND NOT is_client AND count_if(works) OVER card = 1 AND bool_or(is_client) OVER card AND NOT bool_or(has_the_name) OVER card
);
