-- One row per life and sample of its GPUs' work, for half an hour from the first.
--
-- While another run holds the card too, only NVML's figures for its own processes count, if there are any.
CREATE OR REPLACE TABLE rules.kernels AS
WITH hours AS MATERIALIZED (
    SELECT recording_id, device, run, process, start_us, end_us, work, unnest(rules.hours_of(start_us, end_us)) AS hour
    FROM rules.holds
), own AS MATERIALIZED (
    SELECT life, recording_id, device, run, hour, min(start_us) AS from_us, max(end_us) AS to_us,
           max(work) AS work, list(process) AS processes
    FROM hours JOIN rules.life_holders USING (recording_id, process) SEMI JOIN (FROM rules.lives WHERE is_seen) USING (life)
    GROUP BY ALL
), held AS MATERIALIZED (
    SELECT life, own.recording_id, own.device, own.hour, from_us, to_us, processes,
           coalesce(list([others.start_us, others.end_us]) FILTER (others.start_us IS NOT NULL), []) AS crowds
    FROM own LEFT JOIN hours AS others
      ON others.recording_id = own.recording_id AND others.device = own.device AND others.hour = own.hour
     AND others.run IS DISTINCT FROM own.run AND others.start_us < to_us AND others.end_us > from_us AND own.work + others.work > 0
    GROUP BY ALL
), samples AS (
    SELECT recording_id, device, NULL::BIGINT AS process, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, busy_percent
    FROM rules.samples
    UNION ALL
    SELECT recording_id, gpu_uuid, process, greatest(epoch_us(since_ts), epoch_us(ts) - 1000000), epoch_us(ts), busy_percent
    FROM evidence.gpu_process_samples
), worked AS MATERIALIZED (
    SELECT life, greatest(start_us, from_us) AS start_us, least(end_us, to_us) AS end_us, busy_percent
    FROM (SELECT *, unnest(rules.hours_of(start_us, end_us)) AS hour FROM samples WHERE busy_percent > 0) AS samples
    JOIN held USING (recording_id, device, hour)
    WHERE samples.start_us < to_us AND samples.end_us > from_us
      AND if(len([1 FOR crowd IN crowds IF crowd[1] < samples.end_us AND crowd[2] > samples.start_us]) > 0,
             list_contains(processes, process), process IS NULL)
)
SELECT DISTINCT life, start_us, end_us, busy_percent, (end_us - start_us) * busy_percent / 100 AS busy_us, first_us, last_us
FROM worked JOIN (SELECT life, min(start_us) AS first_us, max(end_us) AS last_us FROM worked GROUP BY life) USING (life)
WHERE start_us < first_us + 1800000000;
