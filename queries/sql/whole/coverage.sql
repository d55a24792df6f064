-- One row per recording and GPU: the time that it covers, and what the card is.
CREATE TABLE rules.coverage AS
WITH recordings AS (
    SELECT recording_id,
           epoch_us(min(ts)) AS start_us,
           epoch_us(max(end_ts)) AS end_us,
           any_value(cluster_name) AS cluster,
           any_value(host_name) AS host,
           any_value(source) AS source,
           any_value(degraded) AS degraded,
           any_value(price_per_hour) AS recorded_price
    FROM evidence.recordings
    GROUP BY recording_id
), gpus AS (
    SELECT recording_id, gpu_uuid,
           arg_max(gpu_model, ts) AS gpu_model,
           arg_max(gpu_index, ts) AS gpu_index
    FROM evidence.gpus
    GROUP BY ALL
)
FROM recordings JOIN gpus USING (recording_id);
