-- One row per thing that happened to a GPU, a run or an agent.
CREATE VIEW events AS
WITH asked AS (
    SELECT recording_id, min(start_us) AS start_us, max(end_us) AS end_us, list(gpu_uuid) AS gpus FROM rules.wanted GROUP BY ALL
), happened AS MATERIALIZED (
    SELECT row_number() OVER () AS event, told.*, epoch_us(ts) AS at_us
    FROM (
        FROM evidence.events WHERE kind <> 'xid_standing'
        UNION ALL BY NAME FROM rules.slowdowns
        UNION ALL BY NAME
        SELECT recording_id, make_timestamptz(start_us) AS ts, 'evidence_dropped' AS kind,
               'evidence was dropped: ' || reason AS detail, 1 AS count
        FROM rules.gaps ANTI JOIN rules.imports USING (recording_id) WHERE reason <> 'the agent was down'
        UNION ALL BY NAME
        SELECT recording_id, make_timestamptz(min(start_us)) AS ts, 'suspected_stall' AS kind, run, 1 AS count,
               if(count(*) = 1, min(gpu_uuid), NULL) AS gpu_uuid,
               'a suspected stall: GPU time that reads busy seems to be a wait for '
                   || rules.gpu_name(late_host, min(late_gpu_index), late_gpu_uuid) AS detail
        FROM rules.stalls
        GROUP BY recording_id, run, late_host, late_gpu_uuid, start_us // 10000000
    ) AS told
    LEFT JOIN asked USING (recording_id)
    CROSS JOIN rules.scope
    WHERE epoch_us(ts) >= coalesce(since_us, 0) AND (until_us IS NULL OR epoch_us(ts) < until_us)
      AND (scope.run IS NULL OR told.run = scope.run OR (
          told.run IS NULL AND epoch_us(ts) BETWEEN start_us - 2000000 AND end_us + 2000000
          AND (gpu_uuid IS NULL OR list_contains(gpus, gpu_uuid))
      ))
), repeated AS (
    -- Every recording on a host hears the same Xid.
    SELECT later.event
    FROM (FROM happened WHERE kind IN ('xid', 'gpu_lost', 'gpu_reset', 'mig_changed', 'thermal_slowdown', 'power_slowdown')) AS later
    JOIN (SELECT *, unnest(range(at_us // 1000000 - 2, at_us // 1000000 + 3)) AS second FROM happened) AS first
      ON first.gpu_uuid = later.gpu_uuid AND first.kind = later.kind AND first.xid IS NOT DISTINCT FROM later.xid
     AND first.second = later.at_us // 1000000
    WHERE first.recording_id < later.recording_id
), holders AS (
    -- An Xid often ends the process that met it.
    SELECT event, min(holds.run) AS run, min(workload) AS workload
    FROM happened JOIN (
        FROM rules.holds UNION ALL BY NAME SELECT *, run AS owner FROM rules.allocations SEMI JOIN rules.imports USING (recording_id)
    ) AS holds USING (recording_id, gpu_uuid)
    WHERE at_us BETWEEN start_us AND end_us + 1000000 AND device = coalesce(mig_uuid, device)
    GROUP BY event
    HAVING count(DISTINCT owner) = 1
)
SELECT ts, cluster, host, gpu_uuid, mig_uuid, kind, detail, count, xid, rules.is_fatal(xid) AS is_fatal,
       coalesce(happened.run, holders.run) AS run,
       if(happened.run IS NULL, holders.workload, named.workload) AS workload,
       happened.recording_id
FROM happened
ANTI JOIN repeated USING (event)
LEFT JOIN holders USING (event)
LEFT JOIN (SELECT recording_id, run, workload FROM rules.runs) AS named
  ON named.recording_id = happened.recording_id AND named.run = happened.run
LEFT JOIN (
    SELECT recording_id, any_value(cluster_name) AS cluster, any_value(host_name) AS host FROM evidence.recordings GROUP BY ALL
) AS places ON places.recording_id = happened.recording_id
ORDER BY ts, kind;

COMMENT ON VIEW events IS 'Xids, slowdowns, OOM kills, agent restarts, and trouble with the evidence.';
