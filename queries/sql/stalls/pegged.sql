-- One row per sample that reads busy, and that no memory activity clears.
CREATE VIEW rules.pegged AS
SELECT recording_id, gpu_uuid, ts, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, busy_percent, memory_busy_percent
FROM evidence.gpu_samples SEMI JOIN rules.wanted USING (recording_id, gpu_uuid)
WHERE busy_percent >= 90 AND coalesce(memory_busy_percent, 0) <= 5;
