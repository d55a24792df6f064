-- One row per recording and run: its latest description, with its labels. Those of the host are defaults.
-- A container that is restarted, or a job that is requeued, comes back after a row with an end.
CREATE TABLE rules.runs AS
WITH given AS (
    SELECT recording_id, run, key, value, ts, true AS is_own FROM evidence.labels WHERE run IS NOT NULL
    UNION ALL
    SELECT recording_id, runs.run, key, value, ts, false
    FROM (SELECT recording_id, key, arg_max(value, ts) AS value, max(ts) AS ts FROM evidence.labels WHERE run IS NULL GROUP BY ALL)
    JOIN (SELECT DISTINCT recording_id, run FROM evidence.runs) AS runs USING (recording_id)
), latest AS MATERIALIZED (
    SELECT recording_id, run, key, arg_max(value, epoch_us(ts) + if(is_own, 1::BIGINT << 62, 0)) AS value FROM given GROUP BY ALL
), numbered AS MATERIALIZED (
    SELECT key, value, (row_number() OVER ())::VARCHAR AS pair FROM (SELECT DISTINCT key, value FROM latest)
), named AS MATERIALIZED (
    SELECT recording_id, run, string_agg(pair, ',') AS pairs FROM latest JOIN numbered USING (key, value) GROUP BY ALL
), sets AS (
    -- A map is slow to build, and most runs have the labels of another.
    SELECT pairs, map_from_entries(list_sort(list((key, value)))) AS labels,
           labels['workload'] AS own_workload, labels['team'] AS team, labels['namespace'] AS namespace
    FROM latest
    JOIN (SELECT pairs, min(recording_id) AS recording_id, arg_min(run, named.recording_id) AS run FROM named GROUP BY pairs)
        USING (recording_id, run)
    GROUP BY pairs
)
SELECT recording_id, run, kind, user_name, started_at, ended_at, exit_code, coalesce(own_workload, workload) AS workload, team, namespace, labels
FROM (FROM evidence.runs QUALIFY row_number() OVER (PARTITION BY recording_id, run ORDER BY ts DESC, ended_at NULLS LAST) = 1)
LEFT JOIN named USING (recording_id, run)
LEFT JOIN sets USING (pairs);
