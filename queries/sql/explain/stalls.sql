-- One row per GPU and time in which it read busy while it seemed to wait.
SELECT gpu_uuid, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, late_host, late_gpu_uuid, late_gpu_index, late_run,
       late_state, gpu_seconds, cost, confidence
FROM suspected_stalls
WHERE end_ts > $start::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ
ORDER BY start_us, gpu_uuid
