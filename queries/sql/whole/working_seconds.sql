-- One row per recording and second in which any GPU worked.
CREATE TABLE rules.working_seconds AS
SELECT DISTINCT recording_id, unnest(rules.seconds_of(epoch_us(ts), epoch_us(end_ts))) AS second
FROM evidence.gpu_samples
WHERE busy_percent > 0;
