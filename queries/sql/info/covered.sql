-- One row per recording and GPU that was asked for, with how far earlier ones had covered its GPU and its host.
CREATE OR REPLACE TABLE rules.covered AS
SELECT *, max(end_us) OVER (of_gpu ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS gpu_covered_us,
       max(end_us) OVER (of_host ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS host_covered_us
FROM rules.wanted JOIN (SELECT * EXCLUDE (start_us, end_us) FROM rules.coverage) USING (recording_id, gpu_uuid)
WINDOW of_gpu AS (PARTITION BY gpu_uuid ORDER BY start_us, end_us), of_host AS (PARTITION BY cluster, host ORDER BY start_us, end_us);
