-- One row per recorded run.
CREATE VIEW runs AS
SELECT run, workload, team, namespace, cluster, host, user_name,
       min(started_at) OVER (PARTITION BY run) AS started_at, ended_at, exit_code, labels
FROM rules.runs
JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id))
    USING (recording_id)
-- A run that outlives a step of the clock has several recordings.
QUALIFY row_number() OVER (PARTITION BY run ORDER BY ended_at NULLS LAST, started_at DESC) = 1;

COMMENT ON VIEW runs IS 'Each recorded command, with its labels and exit code.';
