-- One row per recorded run, with the team that it had at the last moment that was read.
CREATE VIEW runs AS
SELECT run, workload, team, namespace, cluster, host, user_name,
       min(started_at) OVER (PARTITION BY cluster, run) AS started_at, ended_at, exit_code, labels
FROM (SELECT * EXCLUDE (team) FROM rules.runs)
JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
JOIN (SELECT recording_id, max(end_us) AS read_to_us FROM rules.wanted GROUP BY ALL) USING (recording_id)
JOIN (SELECT recording_id, run, workload, team, start_us, end_us FROM rules.payers) USING (recording_id, run, workload)
JOIN (SELECT since_us, until_us, run AS asked FROM rules.scope)
  ON run = coalesce(asked, run) AND rules.end_us(ended_at) >= coalesce(since_us, 0) AND (until_us IS NULL OR epoch_us(started_at) < until_us)
WHERE least(read_to_us, rules.end_us(ended_at)) - 1 BETWEEN start_us AND end_us - 1
-- A run that outlives a step of the clock has several recordings. Slurm ids repeat across clusters.
QUALIFY row_number() OVER (PARTITION BY cluster, run ORDER BY ended_at NULLS LAST, started_at DESC, read_to_us DESC) = 1;

COMMENT ON VIEW runs IS 'Each recorded command, and each job that a daemon found, with its labels and exit code.';
