-- One row per GPU, second and recording that wins some of it: how much it covers, observed and saw busy.
--
-- Time is cut wherever a recording begins or ends, and each slice goes to exactly one recording.
-- That is what makes the ledger conserve.
CREATE OR REPLACE TABLE rules.gpu_time AS
WITH covers AS (
    SELECT recording_id, gpu_uuid,
           greatest(start_us, rules.hour_start_us()) AS start_us,
           least(end_us, rules.hour_end_us()) AS end_us
    FROM rules.wanted
    WHERE start_us < rules.hour_end_us() AND end_us > rules.hour_start_us()
), pieces AS (
    SELECT gpu_uuid, cut_us AS from_us, lead(cut_us) OVER (PARTITION BY gpu_uuid ORDER BY cut_us) AS to_us
    FROM (SELECT gpu_uuid, start_us AS cut_us FROM covers UNION SELECT gpu_uuid, end_us FROM covers)
), slices AS (
    SELECT recording_id, gpu_uuid, second,
           greatest(from_us, second * 1000000) AS from_us,
           least(to_us, (second + 1) * 1000000) AS to_us
    FROM (
        SELECT recording_id, gpu_uuid, from_us, to_us, unnest(rules.seconds_of(from_us, to_us)) AS second
        FROM pieces JOIN covers USING (gpu_uuid)
        WHERE from_us >= start_us AND to_us <= end_us
    )
), samples AS (
    SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second
    FROM (
        SELECT recording_id, gpu_uuid, method, missing,
               greatest(epoch_us(ts), if(method = 'ring', free_until_us, NULL)) AS start_us,
               least(epoch_us(end_ts), if(method = 'ring', free_from_us, NULL)) AS end_us,
               if(busy_percent IS NULL, NULL, least(
                   100, busy_percent * (epoch_us(end_ts) - epoch_us(ts)) / greatest(end_us - start_us, 1)
               )) AS busy_percent
        FROM evidence.gpu_samples LEFT JOIN rules.free_edges USING (recording_id, gpu_uuid)
        WHERE ts < rules.hour_end() AND end_ts > rules.hour_start()
    )
), measured AS (
    SELECT recording_id, gpu_uuid, second, from_us,
           to_us - from_us AS covered_us,
           coalesce(sum(part_us) FILTER (busy_percent IS NOT NULL), 0) AS sampled_us,
           coalesce(sum(part_us * busy_percent) / 100, 0) AS busy_us,
           coalesce(bool_or(method <> 'ring') FILTER (part_us > 0), false) AS is_estimate,
           min(missing) AS missing
    FROM (
        SELECT *, rules.overlap_us(start_us, end_us, from_us, to_us) AS part_us
        FROM slices LEFT JOIN samples USING (recording_id, gpu_uuid, second)
    )
    GROUP BY recording_id, gpu_uuid, second, from_us, to_us
), insight AS (
    SELECT recording_id, gpu_uuid, second,
           max((traced, NOT is_sampled, is_holding, owner IS NOT DISTINCT FROM run)) AS knows_owner
    FROM rules.owners
    GROUP BY ALL
), winners AS (
    FROM measured LEFT JOIN insight USING (recording_id, gpu_uuid, second)
    QUALIFY row_number() OVER (
        PARTITION BY gpu_uuid, from_us
        ORDER BY sampled_us > 0 DESC, knows_owner DESC NULLS LAST, sampled_us DESC, recording_id
    ) = 1
)
SELECT recording_id, gpu_uuid, second,
       sum(covered_us)::BIGINT AS covered_us,
       -- Samples overlap only if someone has copied a file.
       sum(least(sampled_us, covered_us))::BIGINT AS observed_us,
       sum(busy_us * (covered_us / greatest(sampled_us, covered_us))) AS busy_us,
       bool_or(is_estimate) AS is_estimate,
       min(missing) AS missing
FROM winners
GROUP BY recording_id, gpu_uuid, second;
