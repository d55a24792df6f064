-- Adds the batch to `blocks`. An import has no kernel evidence, so its idle time is `unknown` unless the data says more.
INSERT INTO rules.blocks BY NAME
WITH parts AS (
    SELECT piece, 'busy' AS state, false AS is_at_rest, NULL AS missing, from_us, to_us, busy_percent AS percent FROM rules.import_tiles
    UNION ALL
    SELECT piece, 'idle', busy_percent = 0, NULL, from_us, to_us, 100::UTINYINT - busy_percent FROM rules.import_tiles
    UNION ALL
    SELECT piece, 'unobserved', false, missing, from_us, to_us, 100::UTINYINT FROM rules.import_tiles WHERE busy_percent IS NULL
    UNION ALL
    SELECT piece, 'unobserved', false, NULL, to_us, next_us, 100::UTINYINT FROM rules.import_tiles
), gathered AS (
    SELECT piece, state, is_at_rest, missing, sum((to_us - from_us)::BIGINT * percent) AS weight,
           list({from_us: from_us, to_us: to_us, percent: percent}) AS parts
    FROM parts
    WHERE from_us < to_us AND percent > 0
    GROUP BY ALL
), offers AS (
    SELECT recording_id, gpu_uuid, pieces.from_us, round(sum(sampled_us * fraction)) AS observed_us,
           bool_or(piece IN (SELECT piece FROM rules.import_owners)) AS has_owner,
           bool_or(piece IN (SELECT piece FROM rules.import_owners WHERE is_quiet)) AS has_lull
    FROM rules.import_pieces AS pieces
    JOIN (SELECT piece, sum(if(busy_percent IS NULL, 0, to_us - from_us)) AS sampled_us FROM rules.import_tiles GROUP BY piece) USING (piece)
    GROUP BY ALL
), winners AS (
    SELECT gpu_uuid, from_us, arg_max(recording_id, (observed_us > 0, has_owner, maps_pods, has_lull, observed_us, recording_id)) AS recording_id
    FROM offers JOIN rules.imports USING (recording_id)
    GROUP BY ALL
)
SELECT from_us // 1000000 AS second, (to_us + 999999) // 1000000 AS end_second, recording_id, gpu_uuid, mig_uuid, run, workload,
       share_method, state, 'import' AS source, parts, weight, is_at_rest,
       -- Work shows that someone held the GPU, or asked it for something, whatever the labels and gauges say.
       CASE WHEN state <> 'idle' THEN state
            WHEN fault IS NOT NULL THEN 'gpu_fault'
            WHEN is_at_rest AND run IS NULL AND (maps_pods OR is_uncarved) THEN 'unallocated'
            WHEN is_at_rest AND is_quiet THEN 'no_demand'
            ELSE 'unknown' END AS cause,
       CASE cause WHEN 'unobserved' THEN coalesce(missing, gap, 'the import has no sample')
                  WHEN 'gpu_fault' THEN fault
                  WHEN 'no_demand' THEN port
                  WHEN 'unknown' THEN 'imported: no kernel evidence' END AS resource,
       -- Each reading stands for the time until the next.
       if(cause IN ('unknown', 'unobserved'), 'low', 'medium') AS confidence,
       fraction * coalesce(share, 1) * weight / 1e8 AS gpu_seconds, gpu_seconds AS used_seconds, share_method AS used_method
FROM gathered
JOIN (FROM rules.import_pieces SEMI JOIN winners USING (recording_id, gpu_uuid, from_us)) USING (piece)
JOIN rules.imports USING (recording_id)
LEFT JOIN rules.import_owners USING (piece);
