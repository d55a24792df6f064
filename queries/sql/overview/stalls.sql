-- One row per workload and late GPU that others seem to have waited for; the first $1.
SELECT workload, coalesce(any_value(late.title), any_value(late_host)) AS late,
       arg_max_null(late_cause, (gpu_seconds, late_cause)) AS late_cause,
       count(DISTINCT stalls.gpu_uuid) AS gpus, epoch_us(arg_max(ts, (end_ts - ts, ts))) AS longest_us,
       arg_max(confidence, (gpu_seconds, confidence))::VARCHAR AS confidence,
       sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, count(*) OVER () AS total
FROM suspected_stalls AS stalls LEFT JOIN overview.gpus AS late ON late.gpu_uuid = late_gpu_uuid
GROUP BY workload, late_host, late_gpu_uuid
ORDER BY gpu_seconds DESC, workload, late
LIMIT $1
