-- What did the runs that failed cost?
SELECT run, runs.workload, exit_code, ended_at, sum(gpu_seconds) / 3600 AS gpu_hours, sum(cost) AS cost
FROM runs JOIN ledger USING (cluster, run)
WHERE exit_code <> 0
GROUP BY ALL
ORDER BY gpu_hours DESC, run
LIMIT 20;
