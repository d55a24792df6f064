-- One row per cluster and run in the selected time, newest first. A holder outside any run counts as one.
WITH used AS MATERIALIZED (
    SELECT recording_id, run, workload, start_us, end_us FROM rules.holds WHERE run IS NOT NULL
    UNION ALL
    SELECT recording_id, run, workload, start_us, end_us FROM rules.allocations
), seen AS (
    SELECT recording_id, run, workload, epoch_us(started_at) AS start_us, epoch_us(ended_at) AS end_us, exit_code
    FROM rules.runs
    UNION ALL
    SELECT recording_id, run, workload, start_us, end_us, NULL FROM used ANTI JOIN (SELECT run FROM rules.runs) USING (run)
), named AS (
    SELECT run, cluster, arg_max(workload, start_us) AS workload, min(start_us) AS start_us, max(end_us) AS end_us,
           max(exit_code) AS exit_code
    FROM seen JOIN (SELECT DISTINCT recording_id, cluster FROM rules.coverage) USING (recording_id)
    GROUP BY run, cluster
)
SELECT named.*, named.run IN (SELECT run FROM used) AS uses_gpu
FROM named, rules.scope
WHERE coalesce(end_us >= since_us, true) AND coalesce(start_us < until_us, true)
ORDER BY start_us DESC, named.run DESC, cluster
