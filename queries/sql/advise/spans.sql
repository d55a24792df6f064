-- One row per device, owner and unbroken time in which it:
--   held:    had the device, whatever it did. An unknown owner, an unobserved device and a warm pool hold too.
--   waiting: held it only to wait for demand. These lie within the former.
CREATE TABLE advice.spans AS
WITH pieces AS (
    SELECT 'held' AS kind, node, service, gang, gpu_uuid, device, owner, start_s, end_s, share, NULL AS confidence
    FROM advice.stretches
    WHERE owner <> 'nobody' OR activity <> 'idle' OR is_warm
    UNION ALL
    SELECT 'waiting', node, waits.service, runs.gang, gpu_uuid, device, 'run ' || run, start_s, end_s, share, confidence
    FROM advice.waits JOIN advice.runs USING (node, run) LEFT JOIN advice.starts USING (node, run)
    -- Unless a run listens, starting up is no wait for demand. Nor is a job's silence between two spells of work.
    WHERE is_listening OR NOT ((took_s IS NOT NULL AND start_s < first_work_s) OR (is_batch AND start_s < coalesce(last_work_s, 0)))
), numbered AS (
    SELECT *, end_s - sum(end_s - start_s) OVER (PARTITION BY kind, node, device, owner ORDER BY start_s) AS span FROM pieces
)
SELECT kind, node, service, gang, gpu_uuid, device, owner, min(start_s) AS start_s, max(end_s) AS end_s,
       weighted_avg(share, end_s - start_s) AS share,
       weighted_avg((confidence = 'low')::INTEGER, end_s - start_s) AS low_share,
       weighted_avg((confidence = 'high')::INTEGER, end_s - start_s) AS high_share
FROM numbered
GROUP BY kind, node, service, gang, gpu_uuid, device, owner, span;
