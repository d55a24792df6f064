-- The three largest reasons for time that was not busy, each a cause and resource in one workload.
-- Anything under a hundredth of that time is noise. Confidence is that of most of its time, and
-- `run` is the latest.
WITH graded AS (
    SELECT cause, resource, workload, confidence, max(run) AS run, sum(gpu_seconds) AS seconds, sum(cost) AS spent
    FROM timeline
    WHERE state <> 'busy'
    GROUP BY ALL
), findings AS (
    SELECT cause, resource, workload, arg_max(confidence, seconds) AS confidence, max(run) AS run,
           sum(seconds) AS gpu_seconds, sum(spent) AS cost
    FROM graded
    GROUP BY cause, resource, workload
    QUALIFY gpu_seconds >= sum(gpu_seconds) OVER () / 100
)
SELECT findings.*, meaning, CASE WHEN cause = 'unknown' THEN CASE resource
           WHEN 'no kernel evidence' THEN 'Record again with `sudo whyidle record`, which can trace the job.'
           WHEN 'the holder was not traced' THEN 'This process held the GPU outside any recorded command; record it too.'
           WHEN 'stopped by a signal' THEN 'Continue the job, or end it.'
           ELSE advice END ELSE advice END AS advice
FROM findings JOIN (SELECT cause, meaning, advice FROM causes) USING (cause)
ORDER BY gpu_seconds DESC, cause, resource, workload
LIMIT 3
