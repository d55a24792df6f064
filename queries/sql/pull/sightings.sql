-- One row per recording and day, of the days beside those that were read, in which a charged machine was up.
SELECT recording_id, epoch_us(min(ts)) AS start_us, epoch_us(max(end_ts)) AS end_us, cluster_name AS cluster, host_name AS host,
       any_value(boot_id) AS boot_id, any_value(kind) AS kind, max(instance_id) AS instance_id
FROM rules.recordings_around, rules.scope
WHERE (epoch_us(ts) // 86400000000 < since_us // 86400000000 OR epoch_us(ts) // 86400000000 > (until_us - 1) // 86400000000)
  AND (cluster_name, host_name) IN (
      SELECT (cluster_name, host_name) FROM rules.recordings_around WHERE lower(instance_id) IN (SELECT instance FROM pull.charges)
  )
GROUP BY recording_id, cluster_name, host_name, epoch_us(ts) // 86400000000
ORDER BY start_us, recording_id
