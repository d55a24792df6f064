-- One row per workload with a run in the time that was asked for, those with the most runs first.
SELECT workload, count(DISTINCT runs.run) AS runs
FROM rules.runs
JOIN (SELECT recording_id, min(start_us) AS start_us, max(end_us) AS end_us FROM rules.wanted GROUP BY ALL) USING (recording_id)
CROSS JOIN rules.scope
WHERE epoch_us(started_at) < end_us AND rules.end_us(ended_at) > start_us AND runs.run = coalesce(scope.run, runs.run)
GROUP BY workload
ORDER BY 2 DESC, workload
