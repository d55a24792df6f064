-- One row per recording, card, second and owner that NVML credits with work: how much. Only shared cards need it.
-- An MPS server's is its clients' work, and has no owner.
CREATE OR REPLACE TABLE rules.process_work AS
WITH samples AS (
    SELECT recording_id, gpu_uuid, process, busy_percent, epoch_us(ts) AS end_us,
           greatest(least(coalesce(epoch_us(since_ts), end_us - 1000000), end_us - 1), end_us - 60000000) AS start_us
    FROM evidence.gpu_process_samples SEMI JOIN (FROM rules.reservations WHERE NOT is_alone) USING (recording_id, gpu_uuid)
    WHERE busy_percent > 0 AND ts > rules.hour_start() AND ts < make_timestamptz(rules.hour_end_us() + 60000000)
)
SELECT recording_id, gpu_uuid AS device, second, owner,
       sum(busy_percent * rules.part_in(second, start_us, end_us)) AS work
FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM samples)
LEFT JOIN (SELECT DISTINCT recording_id, gpu_uuid, process, owner FROM rules.holds WHERE NOT is_mps_server)
    USING (recording_id, gpu_uuid, process)
GROUP BY ALL;
