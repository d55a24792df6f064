-- One row per piece of this batch and sample in it, in times from the start of its hour. No sample covers `to_us`
-- to `next_us`. With those holes they tile the piece, whatever the samples are, which makes the ledger conserve.
CREATE OR REPLACE TABLE rules.import_tiles AS
WITH pieces AS MATERIALIZED (
    FROM rules.import_pieces WHERE from_us >= getvariable('whyidle_from_us') AND from_us < getvariable('whyidle_to_us')
), samples AS (
    SELECT recording_id, device, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, busy_percent, missing,
           unnest(rules.hours_of(start_us, end_us)) AS hour
    FROM rules.all_samples
    WHERE ts < make_timestamptz(getvariable('whyidle_to_us')::BIGINT) AND end_ts > make_timestamptz(getvariable('whyidle_from_us')::BIGINT)
), cut AS (
    SELECT piece, (greatest(start_us, from_us) - hour * 3600000000)::UINTEGER AS start_us, (least(end_us, to_us) - hour * 3600000000)::UINTEGER AS end_us,
           (to_us - hour * 3600000000)::UINTEGER AS last_us,
           if(busy_percent IS NULL, NULL, least(greatest(busy_percent, 0), 100))::UTINYINT AS busy_percent, missing
    FROM (
        FROM samples JOIN pieces USING (recording_id, device, hour) WHERE start_us < to_us AND end_us > from_us AND NOT is_uncarved
        UNION ALL BY NAME
        -- Each piece opens with an empty sample, for a hole at its start. Capacity that is in no slice runs nothing.
        SELECT *, from_us AS start_us, if(is_uncarved AND gap IS NULL, to_us, from_us) AS end_us, 0 AS busy_percent FROM pieces
    ) AS inside
)
SELECT piece, start_us AS from_us, coalesce(lead(start_us) OVER (PARTITION BY piece ORDER BY start_us, end_us), last_us) AS next_us,
       least(end_us, next_us) AS to_us, busy_percent, missing
FROM cut;
