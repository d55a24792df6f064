-- One row per host and sign of trouble that is no fall: GPUs that spin with no late rank in sight, or data that
-- breaks off in the middle of work while other hosts' goes on.
WITH spans AS MATERIALIZED (
    SELECT recording_id, host, gpu_uuid, wanted.start_us, wanted.end_us
    FROM rules.wanted JOIN rules.coverage USING (recording_id, gpu_uuid)
), ends AS (
    SELECT recording_id, host, gpu_uuid, end_us AS last_us, (SELECT max(end_us) FROM spans) AS all_end_us
    FROM spans
    WHERE recording_id IN (SELECT recording_id FROM evidence.recordings WHERE kind IN ('agent', 'import'))
    QUALIFY end_us = max(end_us) OVER (PARTITION BY host)
)
SELECT 'spin' AS kind, host, count(DISTINCT gpu_uuid) AS gpus, min(start_us) AS start_us, max(end_us) AS end_us, avg(power_watts) AS power_watts
FROM rules.lone_spins
WHERE end_us - start_us >= 10000000 AND end_us > epoch_us($start::TIMESTAMPTZ) AND start_us < epoch_us($end::TIMESTAMPTZ)
GROUP BY host
UNION ALL
SELECT 'silence', host, count(DISTINCT gpu_uuid), last_us, all_end_us, NULL
FROM ends JOIN evidence.gpu_samples USING (recording_id, gpu_uuid)
-- Agents upload five minutes apart.
WHERE last_us < least(epoch_us($end::TIMESTAMPTZ), all_end_us - 600000000)
  AND busy_percent > 10 AND epoch_us(end_ts) > last_us - 10000000 AND epoch_us(ts) < last_us
GROUP BY host, last_us, all_end_us
ORDER BY gpus DESC, start_us, host
LIMIT 4
