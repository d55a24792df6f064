-- One row per cause of time that was not busy, largest first, with the resource and confidence of most of it.
SELECT cause, state, arg_max_null(resource, (of_resource, resource)) AS resource, arg_max(confidence, (of_confidence, confidence)) AS confidence,
       sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
FROM (
    SELECT *, sum(gpu_seconds) OVER (PARTITION BY cause, resource) AS of_resource,
           sum(gpu_seconds) OVER (PARTITION BY cause, confidence) AS of_confidence
    FROM rules.job_time
    WHERE state <> 'busy'
)
GROUP BY cause, state
ORDER BY 5 DESC, cause
