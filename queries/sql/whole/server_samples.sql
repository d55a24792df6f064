-- One row per recording, server, model and scrape, with the server's kind and run.
-- An import's are left out where an agent recorded the server's GPUs, since it may have counted the same tokens.
CREATE TABLE rules.server_samples AS
SELECT samples.* EXCLUDE (ts, since_ts), kind, run, epoch_us(since_ts) AS start_us, epoch_us(ts) AS end_us
FROM evidence.server_samples AS samples JOIN rules.model_servers USING (recording_id, server)
ANTI JOIN (
    SELECT gpus.recording_id, server, recorded.start_us, recorded.end_us
    FROM rules.server_gpus AS gpus SEMI JOIN rules.imports USING (recording_id) JOIN rules.recorded USING (gpu_uuid)
) AS lost
  ON lost.recording_id = samples.recording_id AND lost.server = samples.server
 AND epoch_us(ts) > lost.start_us AND epoch_us(coalesce(since_ts, ts)) < lost.end_us;
