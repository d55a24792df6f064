-- One row per recording and GPU: the time that it covers, and what the card is.
--
-- A daemon's recording also covers the downtime since the one before it in the same boot. Time that
-- the clock only stepped over, or that the host slept through, is left out.
CREATE TABLE rules.coverage AS
WITH recordings AS (
    SELECT recording_id,
           epoch_us(min(ts)) AS own_start_us,
           epoch_us(max(end_ts)) AS end_us,
           any_value(cluster_name) AS cluster,
           any_value(host_name) AS host,
           any_value(source) AS source,
           any_value(degraded) AS degraded,
           any_value(price_per_hour) AS recorded_price,
           arg_max(instance_id, end_ts) AS instance_id,
           arg_max(instance_type, end_ts) AS instance_type,
           arg_max(capacity_type, end_ts) AS capacity_type,
           arg_max(region, end_ts) AS region,
           any_value(kind) = 'agent' AS is_daemon,
           any_value(boot_id) FILTER (kind = 'agent') AS daemons_boot,
           epoch_us(any_value(booted_at)) AS booted_us
    FROM evidence.recordings
    GROUP BY recording_id
), gpus AS (
    SELECT recording_id, gpu_uuid,
           arg_max(gpu_model, ts) AS gpu_model,
           arg_max(gpu_index, ts) AS gpu_index,
           max(memory_total_bytes) AS memory_total_bytes
    FROM evidence.gpus
    GROUP BY ALL
), bridged AS (
    SELECT *, max(end_us) OVER earlier AS last_end_us,
           max(end_us - booted_us) OVER earlier + booted_us AS by_this_clock_us,
           -- Less than a second is no step.
           if(by_this_clock_us - last_end_us >= 1000000, by_this_clock_us, last_end_us) AS down_since_us
    FROM recordings JOIN gpus USING (recording_id)
    WINDOW earlier AS (
        PARTITION BY cluster, host, daemons_boot, gpu_uuid ORDER BY own_start_us - booted_us, recording_id
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
)
SELECT * EXCLUDE (is_daemon, recorded_price, daemons_boot, booted_us, last_end_us, by_this_clock_us, down_since_us),
       if(daemons_boot IS NULL, own_start_us, least(own_start_us, down_since_us)) AS start_us,
       -- A command that is recorded beside a daemon costs what the daemon says.
       coalesce(recorded_price, (
           SELECT min(daemons.recorded_price) FROM bridged AS daemons
           WHERE daemons.is_daemon AND NOT bridged.is_daemon AND daemons.gpu_uuid = bridged.gpu_uuid
             AND daemons.own_start_us < bridged.end_us AND daemons.end_us > bridged.own_start_us
       )) AS recorded_price
FROM bridged;
