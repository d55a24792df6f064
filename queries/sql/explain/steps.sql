-- One row per GPU or slice and second, or minute, in which episodes are looked for.
SELECT coalesce(mig_uuid, gpu_uuid) AS device, epoch_us(ts) AS start_us, gpu_uuid, min(host) AS host,
       sum(gpu_seconds) AS gpu_seconds,
       sum(if(state = 'busy', gpu_seconds, 0)) AS busy_seconds,
       sum(if(state = 'unobserved', gpu_seconds, 0)) AS unobserved_seconds,
       sum(cost) AS cost,
       arg_max(run, (state = 'busy', gpu_seconds, run)) AS run,
       arg_max(nullif(concat_ws('/', namespace, workload), ''), (state = 'busy', gpu_seconds, run)) AS job,
       arg_max(cause, (state <> 'busy', gpu_seconds, cause, resource)) AS cause,
       arg_max_null(resource, (state <> 'busy', gpu_seconds, cause, resource)) AS resource
FROM query_table($view)
WHERE ts >= $start::TIMESTAMPTZ AND ts < $end::TIMESTAMPTZ
  AND ($gpus = '' OR list_contains(string_split($gpus, ','), gpu_uuid))
GROUP BY mig_uuid, gpu_uuid, ts
ORDER BY device, start_us
