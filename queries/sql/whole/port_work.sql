-- One row per run that has a port, NVML sample with work on one of its GPUs, and second of that sample.
CREATE TABLE rules.port_work AS
WITH samples AS (
    SELECT recording_id, run, gpu_uuid, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, busy_percent
    FROM evidence.gpu_samples
    JOIN (SELECT DISTINCT recording_id, run, unnest(gpus) AS gpu_uuid FROM rules.ranks) USING (recording_id, gpu_uuid)
    SEMI JOIN rules.ports USING (recording_id, run)
    WHERE busy_percent > 0
)
SELECT * EXCLUDE (busy_percent), rules.part_in(second, start_us, end_us) * busy_percent / 100 AS busy_us
FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM samples);
