-- Adds the batch to `spin_parts`.
--
-- A collective's kernel spins until the last rank arrives. It moves no data and draws little power, so memory
-- activity or high power clears a sample. A driver or a log may give either sign, or neither.
INSERT INTO rules.spin_parts BY NAME
WITH pegged AS MATERIALIZED (
    SELECT * EXCLUDE (ts) FROM rules.pegged
    WHERE ts >= make_timestamptz(getvariable('whyidle_from_us')::BIGINT) AND ts < make_timestamptz(getvariable('whyidle_to_us')::BIGINT)
), powers AS MATERIALIZED (
    SELECT recording_id, gpu_uuid, epoch_us(ts) AS polled_us, power_mw, power_mw <= low_mw AS is_low,
           is_low IS DISTINCT FROM lag(is_low) OVER in_order AS has_turned, polled_us - lag(polled_us) OVER in_order AS period_us
    FROM evidence.gpu_states JOIN rules.power_levels USING (recording_id, gpu_uuid) SEMI JOIN pegged USING (recording_id, gpu_uuid)
    -- The poll that goes with the batch's first sample can be a little older.
    WHERE power_mw > 0 AND ts >= make_timestamptz(getvariable('whyidle_from_us')::BIGINT - 300000000)
      AND ts < make_timestamptz(getvariable('whyidle_reach_us')::BIGINT)
    WINDOW in_order AS (PARTITION BY recording_id, gpu_uuid ORDER BY ts)
), pieces AS (
    -- A log's equal readings are one sample, within which the power can turn.
    SELECT pegged.* REPLACE (
        cut_us AS start_us, least(end_us, lead(cut_us) OVER (PARTITION BY cuts.recording_id, cuts.gpu_uuid ORDER BY cut_us)) AS end_us
    )
    FROM (
        SELECT recording_id, gpu_uuid, start_us AS cut_us FROM pegged
        UNION
        SELECT recording_id, gpu_uuid, polled_us FROM powers WHERE has_turned
    ) AS cuts
    ASOF JOIN pegged ON pegged.recording_id = cuts.recording_id AND pegged.gpu_uuid = cuts.gpu_uuid AND start_us <= cut_us
    WHERE cut_us < end_us
), suspects AS (
    SELECT pieces.*, power_mw, period_us,
           start_us - lag(end_us) OVER (PARTITION BY pieces.recording_id, pieces.gpu_uuid ORDER BY start_us) AS gap_us
    FROM pieces
    ASOF LEFT JOIN powers ON powers.recording_id = pieces.recording_id AND powers.gpu_uuid = pieces.gpu_uuid AND polled_us < end_us
    -- With neither sign, only a traced feeder can speak for it.
    WHERE coalesce(is_low, memory_busy_percent IS NOT NULL OR pieces.recording_id IN (SELECT recording_id FROM rules.cuda_signs))
)
SELECT recording_id, gpu_uuid, min(start_us) AS start_us, max(end_us) AS end_us, coalesce(median(period_us), 0)::BIGINT AS period_us,
       count(*) AS samples, weighted_avg(busy_percent, end_us - start_us) AS busy_percent,
       avg(memory_busy_percent) AS memory_busy_percent, avg(power_mw) / 1000 AS power_watts
FROM (SELECT *, count(if(gap_us > 1000000, 1, NULL)) OVER (PARTITION BY recording_id, gpu_uuid ORDER BY start_us) AS spin FROM suspects)
GROUP BY recording_id, gpu_uuid, spin;
