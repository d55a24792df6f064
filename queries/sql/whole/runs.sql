-- One row per recording and run: its latest description, with its labels.
CREATE TABLE rules.runs AS
WITH labels AS (
    SELECT recording_id, run, map(list(key ORDER BY key), list(value ORDER BY key)) AS labels
    FROM (SELECT recording_id, run, key, arg_max(value, ts) AS value FROM evidence.labels GROUP BY ALL)
    GROUP BY recording_id, run
)
SELECT recording_id, run, kind, user_name, started_at, ended_at, exit_code,
       coalesce(labels['workload'], workload) AS workload,
       labels['team'] AS team,
       labels['namespace'] AS namespace,
       labels
FROM evidence.runs LEFT JOIN labels USING (recording_id, run)
QUALIFY row_number() OVER (PARTITION BY recording_id, run ORDER BY ended_at NULLS LAST, ts DESC) = 1;
