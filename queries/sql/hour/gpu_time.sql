-- One row per device, second and recording that wins some of it: how much it covers, observed and saw busy.
--
-- A card's time is cut wherever a recording or a MIG layout begins or ends. Each piece goes to exactly
-- one recording, whose devices' fractions add up to one. That is what makes the ledger conserve.
CREATE OR REPLACE TABLE rules.gpu_time AS
WITH covers AS (
    SELECT recording_id, gpu_uuid,
           greatest(start_us, rules.hour_start_us()) AS start_us,
           least(end_us, rules.hour_end_us()) AS end_us
    FROM rules.recorded
    WHERE start_us < rules.hour_end_us() AND end_us > rules.hour_start_us()
), slices AS (
    FROM rules.slices ANTI JOIN rules.imports USING (recording_id)
    WHERE start_us < rules.hour_end_us() AND end_us > rules.hour_start_us()
), cuts AS (
    SELECT gpu_uuid, cut_us AS from_us, lead(cut_us) OVER (PARTITION BY gpu_uuid ORDER BY cut_us) AS to_us
    FROM (
        SELECT gpu_uuid, unnest([start_us, end_us]) AS cut_us FROM covers
        UNION
        SELECT gpu_uuid, unnest([start_us, end_us]) FROM slices
    )
), pieces AS MATERIALIZED (
    SELECT row_number() OVER () AS piece, covers.recording_id, cuts.*, mig_uuid, coalesce(device, cuts.gpu_uuid) AS device,
           coalesce(fraction, 1) AS fraction, coalesce(is_divided, false) AS is_divided
    FROM cuts
    JOIN covers ON covers.gpu_uuid = cuts.gpu_uuid AND from_us >= covers.start_us AND to_us <= covers.end_us
    LEFT JOIN slices ON slices.recording_id = covers.recording_id AND slices.gpu_uuid = cuts.gpu_uuid
     AND from_us >= slices.start_us AND to_us <= slices.end_us
), samples AS (
    SELECT recording_id, device, missing, method NOT IN ('ring', 'gpm') AS is_rough, method = 'dcgm' AS is_mean,
           greatest(epoch_us(ts), if(method = 'ring', free_until_us, NULL)) AS start_us,
           least(epoch_us(end_ts), if(method = 'ring', free_from_us, NULL)) AS end_us,
           if(busy_percent IS NULL, NULL, least(
               100, busy_percent * (epoch_us(end_ts) - epoch_us(ts)) / greatest(end_us - start_us, 1)
           )) AS busy_percent
    FROM rules.samples LEFT JOIN rules.free_edges USING (recording_id, gpu_uuid)
    WHERE ts < rules.hour_end() AND end_ts > rules.hour_start()
), sampled AS (
    SELECT piece, second, sum(if(busy_percent IS NULL, 0, part_us)) AS sampled_us, sum(part_us * busy_percent) / 100 AS busy_us,
           bool_or((is_rough OR is_divided) AND part_us > 0) AS is_estimate, bool_or(is_mean AND part_us > 0) AS is_long_mean,
           arg_max(missing, (part_us, missing)) FILTER (missing IS NOT NULL) AS missing
    FROM (
        SELECT *, rules.part_in(second, greatest(start_us, from_us), least(end_us, to_us)) AS part_us
        FROM (
            SELECT *, unnest(rules.seconds_of(
                greatest(start_us, from_us // 1000000 * 1000000), least(end_us, (to_us + 999999) // 1000000 * 1000000)
            )) AS second
            FROM samples JOIN pieces USING (recording_id, device)
        )
    )
    GROUP BY piece, second
), measured AS MATERIALIZED (
    SELECT recording_id, gpu_uuid, mig_uuid, device, fraction, second, greatest(pieces.from_us, second * 1000000) AS from_us,
           rules.part_in(second, pieces.from_us, to_us) AS covered_us, is_contested, missing,
           coalesce(COLUMNS(['sampled_us', 'busy_us']), 0), coalesce(COLUMNS(['is_estimate', 'is_long_mean']), false)
    FROM (
        SELECT *, unnest(rules.seconds_of(from_us, to_us)) AS second
        FROM (SELECT *, count(DISTINCT recording_id) OVER (PARTITION BY gpu_uuid, from_us) > 1 AS is_contested FROM pieces)
    ) AS pieces
    LEFT JOIN sampled USING (piece, second)
), insight AS (
    -- A run that its user recorded has that user's name and labels, which a daemon's view of it lacks.
    -- But where the card was given to runs, the daemon that saw it knows best whose it is.
    SELECT recording_id, gpu_uuid, second,
           max((traced, NOT is_sampled, saw_allocation, is_command, is_holding, owner IS NOT DISTINCT FROM run)) AS knows_owner
    FROM rules.owners SEMI JOIN (FROM measured WHERE is_contested) USING (gpu_uuid, second)
    GROUP BY ALL
), losers AS (
    SELECT recording_id, gpu_uuid, from_us
    FROM measured LEFT JOIN insight USING (recording_id, gpu_uuid, second)
    WHERE is_contested
    GROUP BY recording_id, gpu_uuid, from_us, knows_owner
    QUALIFY row_number() OVER (
        PARTITION BY gpu_uuid, from_us
        ORDER BY max(sampled_us) > 0 DESC, knows_owner DESC NULLS LAST, round(sum(sampled_us * fraction)) DESC, recording_id
    ) > 1
)
SELECT recording_id, gpu_uuid, mig_uuid, device, second,
       if(min(fraction) = max(fraction), min(fraction), sum(fraction * covered_us) / sum(covered_us)) AS fraction,
       sum(covered_us)::BIGINT AS covered_us,
       -- Samples overlap only if someone has copied a file.
       sum(least(sampled_us, covered_us))::BIGINT AS observed_us,
       sum(busy_us * (covered_us / greatest(sampled_us, covered_us))) AS busy_us,
       bool_or(is_estimate) AS is_estimate, bool_or(is_long_mean) AS is_long_mean,
       min(missing) AS missing
FROM measured ANTI JOIN losers USING (recording_id, gpu_uuid, from_us)
GROUP BY recording_id, gpu_uuid, mig_uuid, device, second;
