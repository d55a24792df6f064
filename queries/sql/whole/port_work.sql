-- One row per run that has a port, NVML sample with work on a device that it held, and second of that sample.
--
-- Where others may have worked too, the run has a part of it, and nothing says when in the second. That
-- part is NVML's for its processes. With no such figures, as under MPS or in a slice, it is its time in CUDA.
CREATE TABLE rules.port_work AS
WITH held AS MATERIALIZED (
    SELECT recording_id, holds.run, device, second, bool_or(is_sampled) AS is_sampled
    FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM rules.holds SEMI JOIN rules.ports USING (recording_id, run)) AS holds
    JOIN rules.ranks USING (recording_id, process)
    WHERE list_contains(devices, device)
    GROUP BY ALL
), crowded AS (
    SELECT recording_id, device, second, min(run) <> max(run) AS has_neighbours
    FROM (
        SELECT recording_id, device, run, unnest(rules.seconds_of(start_us, end_us)) AS second
        FROM rules.holds SEMI JOIN held USING (recording_id, device)
    )
    GROUP BY ALL
), workers AS MATERIALIZED (
    SELECT recording_id, gpu_uuid AS device, second, run, sum(busy_percent) AS work
    FROM (
        SELECT *, unnest(rules.seconds_of(epoch_us(ts) - 1500000, epoch_us(ts) + 500000)) AS second
        FROM evidence.gpu_process_samples ANTI JOIN rules.mps_servers USING (recording_id, gpu_uuid, process)
        WHERE busy_percent > 0
    ) SEMI JOIN (SELECT recording_id, device AS gpu_uuid, second FROM held) USING (recording_id, gpu_uuid, second)
    JOIN rules.processes USING (recording_id, process)
    -- A process that is not visible may be the run's own.
    WHERE name IS NOT NULL
    GROUP BY recording_id, gpu_uuid, second, run
), in_cuda AS (
    -- A single sign can be a sleep with a stale stack.
    SELECT recording_id, run, second, least(max(in_cuda) / 49, 1) AS cuda_share
    FROM rules.cuda_signs JOIN rules.ranks USING (recording_id, process)
    WHERE in_cuda > 1
    GROUP BY ALL
), shares AS (
    SELECT recording_id, run, device, second,
           CASE WHEN all_work IS NOT NULL THEN work / all_work WHEN has_neighbours AND NOT is_sampled THEN cuda_share ELSE 1 END AS share
    FROM held
    JOIN crowded USING (recording_id, device, second)
    LEFT JOIN (SELECT recording_id, device, second, sum(work) AS all_work FROM workers GROUP BY ALL) USING (recording_id, device, second)
    LEFT JOIN workers USING (recording_id, device, second, run)
    LEFT JOIN in_cuda USING (recording_id, run, second)
), samples AS (
    SELECT recording_id, device, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, busy_percent,
           unnest(rules.seconds_of(epoch_us(ts), epoch_us(end_ts))) AS second
    FROM rules.samples
    WHERE busy_percent > 0
)
SELECT recording_id, run, device, start_us, end_us, second, share < 1 AS is_shared,
       share * rules.part_in(second, start_us, end_us) * busy_percent / 100 AS busy_us
FROM samples JOIN shares USING (recording_id, device, second)
WHERE share > 0;
