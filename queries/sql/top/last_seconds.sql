-- One row per GPU, second of its last moments, owner and cause. `awaited` names the late rank of a suspected stall.
CREATE TABLE rules.last_seconds AS
SELECT timeline.gpu_uuid, ts, team, namespace, timeline.workload, timeline.run, state, cause, resource, gpu_seconds, cost,
       coalesce(stalls.confidence, timeline.confidence) AS confidence, awaited
FROM timeline
LEFT JOIN (
    SELECT gpu_uuid, second, min(rules.gpu_name(late_host, late_gpu_index, late_gpu_uuid)) AS awaited, min(confidence) AS confidence
    FROM (SELECT *, unnest(range((start_us + 500000) // 1000000, (end_us + 500000) // 1000000)) AS second FROM rules.stalls)
    GROUP BY ALL
) AS stalls ON stalls.gpu_uuid = timeline.gpu_uuid AND second = epoch_us(ts) // 1000000 AND state = 'busy';
