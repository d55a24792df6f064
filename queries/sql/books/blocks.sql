-- Makes `rules.blocks` the stored rows. No price or team changes within one, so its first second speaks for it.
SET VARIABLE whyidle_from_second = (SELECT coalesce(since_us // 1000000, -9000000000000) FROM rules.scope);
SET VARIABLE whyidle_to_second = (SELECT coalesce((until_us + 999999) // 1000000, 9000000000000) FROM rules.scope);
SET VARIABLE whyidle_is_whole = (SELECT coalesce(since_us, until_us) IS NULL FROM rules.scope);

CREATE VIEW books.rows AS FROM compaction.steps LIMIT 0;

-- A daemon that lost its spool and stayed down for over a day has days with no evidence, and so no stored ledger.
INSERT INTO compaction.steps BY NAME
SELECT recording_id, gpu_uuid, 'unobserved' AS state, 'unobserved' AS cause, 'the agent was down' AS resource, 'nvml' AS source,
       'low' AS confidence, from_us // 1000000 AS first_second, (to_us + 999999) // 1000000 AS end_second,
       (to_us - from_us) / 1e6 AS gpu_seconds, gpu_seconds AS used_seconds
FROM (
    SELECT recording_id, gpu_uuid, greatest(start_us, minute * 60000000) AS from_us, least(end_us, (minute + 1) * 60000000) AS to_us
    FROM (
        SELECT recording_id, gpu_uuid, wanted.start_us, least(wanted.end_us, own_start_us) AS end_us,
               unnest(range(wanted.start_us // 60000000, least(wanted.end_us, own_start_us) // 60000000 + 1)) AS minute
        FROM rules.wanted JOIN rules.coverage USING (recording_id, gpu_uuid)
        WHERE wanted.start_us < own_start_us
    )
    WHERE from_us < to_us
) AS down
-- Any other recording of the card has that time.
ANTI JOIN (SELECT gpu_uuid AS card, own_start_us, end_us FROM rules.coverage) ON card = gpu_uuid AND from_us < end_us AND to_us > own_start_us;

DROP TABLE rules.blocks;
CREATE VIEW rules.blocks AS
SELECT first_second AS second, end_second, recording_id, gpu_uuid, mig_uuid, run, workload, share_method, state, cause, resource,
       operation, path, is_overlapped, source, confidence, gpu_seconds, used_method, used_seconds,
       NULL::STRUCT(from_us UINTEGER, to_us UINTEGER, percent UTINYINT)[] AS parts, NULL::BIGINT AS weight, is_at_rest,
       stage AS stored_stage, phase AS stored_phase, NULL::BIGINT AS rowid
FROM (FROM books.rows UNION ALL FROM compaction.steps)
WHERE getvariable('whyidle_is_whole') OR (first_second >= getvariable('whyidle_from_second') AND first_second < getvariable('whyidle_to_second'));
