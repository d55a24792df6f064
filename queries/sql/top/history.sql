-- One row per GPU and second of its last minute, oldest first: how busy it was, or NULL if it was not observed.
WITH seconds AS (
    SELECT gpu_uuid, unnest(range((to_us - 1) // 1000000 - 59, (to_us - 1) // 1000000 + 1)) AS second FROM rules.last_moments
), parts AS (
    SELECT samples.recording_id, samples.gpu_uuid, device, busy_percent, epoch_us(ts) AS sample_us, epoch_us(end_ts) AS sample_end_us,
           unnest(rules.seconds_of(greatest(epoch_us(ts), to_us - 61000000), least(epoch_us(end_ts), to_us))) AS second
    FROM rules.all_samples AS samples JOIN rules.last_moments USING (gpu_uuid)
    WHERE busy_percent IS NOT NULL AND epoch_us(end_ts) > to_us - 61000000
), weighed AS (
    SELECT parts.gpu_uuid, second, busy_percent, coalesce(fraction, 1) * rules.part_in(second, sample_us, sample_end_us) AS weight
    FROM parts
    LEFT JOIN rules.slices
      ON slices.recording_id = parts.recording_id AND slices.device = parts.device AND second * 1000000 BETWEEN start_us AND end_us - 1
)
SELECT gpu_uuid, sum(busy_percent * weight) / nullif(sum(weight), 0) / 100 AS busy_share
FROM seconds LEFT JOIN weighed USING (gpu_uuid, second)
GROUP BY gpu_uuid, second
ORDER BY gpu_uuid, second
