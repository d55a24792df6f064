-- One row per cause, and one per stage. Each of the two kinds adds up to the side's time.
SELECT grouping(cause) = 0 AS is_cause, coalesce(cause, stage, 'none') AS name,
       sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(unpriced_seconds) AS unpriced_seconds
FROM rules.compared_time
GROUP BY GROUPING SETS ((cause), (stage))
