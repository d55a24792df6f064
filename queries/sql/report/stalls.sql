-- The two largest suspected stalls as findings, each that of one workload on one late rank.
SELECT 'suspected_stall' AS cause,
       rules.gpu_name(late_host, min(late_gpu_index), late_gpu_uuid) AS resource,
       workload, max(run) AS run, arg_max(confidence, (gpu_seconds, confidence)) AS confidence,
       sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost,
       count(DISTINCT gpu_uuid) || ' waiting <- late rank on ' || late_gpu_uuid || ' <- ' || arg_max(
           CASE WHEN late_state = 'gone' THEN 'gone' ELSE coalesce(late_cause, late_state) || coalesce(' (' || late_resource || ')', '') END,
           (gpu_seconds, ts, gpu_uuid)
       ) AS wait_chain,
       'these GPUs read busy, but seem only to have waited for a late rank of the same job' AS meaning,
       'Look at the late rank: its cause is the real one. The view `suspected_stalls` has the signs.' AS advice
FROM suspected_stalls
GROUP BY workload, late_host, late_gpu_uuid
ORDER BY sum(gpu_seconds) DESC, workload, late_gpu_uuid
LIMIT 2
