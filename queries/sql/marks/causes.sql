-- One row per mark and measured cause of its idle time, largest first, with the resource of most of it.
SELECT mark, cause, arg_max_null(resource, (gpu_seconds, resource)) AS resource, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
FROM (
    SELECT mark, cause, resource, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
    FROM rules.mark_sums
    WHERE state = 'idle'
    GROUP BY ALL
)
GROUP BY mark, cause
ORDER BY 4 DESC, cause
