-- One row per mark that touches the time that was asked for, with its whole length.
-- With --run, also those that the run's processes sent to another recording.
CREATE VIEW marks AS
SELECT marks.name AS mark, make_timestamptz(marks.start_us) AS started_at,
       if(is_open, NULL, make_timestamptz(marks.end_us)) AS ended_at,
       (marks.end_us - marks.start_us) / 1e6 AS seconds, marks.end_us = marks.start_us AND NOT is_open AS is_moment, is_open,
       cluster, host, namespace, workload, run, pid, source
FROM rules.marks
JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
LEFT JOIN (SELECT recording_id, run, namespace, workload FROM rules.runs) USING (recording_id, run)
LEFT JOIN (SELECT recording_id, process, pid FROM rules.processes) USING (recording_id, process)
CROSS JOIN (SELECT since_us, until_us, run AS asked FROM rules.scope)
WHERE greatest(marks.end_us - 1, marks.start_us) >= coalesce(since_us, 0) AND (until_us IS NULL OR marks.start_us < until_us)
  AND (asked IS NULL OR (recording_id, run, coalesce(process, 0)) IN (
      SELECT (recording_id, run, coalesce(process, 0)) FROM rules.mark_reach WHERE owner = (SELECT run FROM rules.scope)
  ));

COMMENT ON VIEW marks IS 'Each state or moment that a program named itself, with its run, times and source.';
