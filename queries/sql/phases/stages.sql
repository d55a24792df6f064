-- Fills `stages`. Each moment opens a stage, and a later stage wins over an earlier one, so they tile
-- the run whatever the evidence. Before the context, imports and loading can take turns.
INSERT INTO rules.stages BY NAME
WITH lives AS MATERIALIZED (
    -- Where utilization is not measured, nothing shows when loading ends.
    SELECT *, is_seen AND (process IS NULL OR life IN (
        SELECT life FROM rules.life_holders JOIN rules.holds USING (recording_id, process)
        SEMI JOIN (FROM rules.samples WHERE busy_percent IS NOT NULL) USING (recording_id, device)
    )) AS is_known
    FROM rules.lives
), moments AS MATERIALIZED (
    FROM rules.moments SEMI JOIN (FROM lives WHERE is_known) USING (life)
), turns AS (
    SELECT life, greatest(load_signs.start_us, spawn_us + 1) AS from_us, if(is_load, 'model_load', 'process_start') AS stage
    FROM rules.load_signs JOIN moments USING (life)
    -- The driver's library is mapped just before the context.
    WHERE kind <> 'growth' AND has_load AND load_signs.start_us < coalesce(context_us - if(kind = 'import', 2000000, 0), moments.end_us)
    QUALIFY stage IS DISTINCT FROM lag(stage) OVER (PARTITION BY life ORDER BY from_us, stage DESC)
), openings AS MATERIALIZED (
    SELECT life, opening.*
    FROM (
        SELECT life, unnest([
            {rank: 1, stage: 'allocated', from_us: start_us, to_us: NULL::BIGINT},
            {rank: 2, stage: 'process_start', from_us: spawn_us, to_us: NULL},
            {rank: 3, stage: 'model_load', from_us: if(has_load, context_end_us, NULL), to_us: NULL},
            {rank: 4, stage: 'first_kernel', from_us: warm_up_us, to_us: NULL},
            {rank: 5, stage: 'first_token', from_us: if(token_us IS NULL, NULL, least(warm_end_us, token_us - 1000)), to_us: NULL},
            {rank: 6, stage: 'work', from_us: coalesce(token_us, warm_end_us), to_us: NULL},
            {rank: 6, stage: 'work', from_us: wait_us, to_us: request_us},
            {rank: 7, stage: 'tail', from_us: tail_us, to_us: NULL},
            {rank: 8, stage: 'cuda_context', from_us: context_us, to_us: context_end_us}
        ]) AS opening
        FROM moments
    )
    WHERE opening.from_us IS NOT NULL
    UNION ALL
    SELECT life, 2, stage, from_us, NULL FROM turns
    UNION ALL
    SELECT life, 0, 'unknown', start_us, NULL FROM lives
), cuts AS (
    SELECT DISTINCT life, greatest(cut_us, start_us) AS cut_us
    FROM (SELECT life, unnest([from_us, to_us]) AS cut_us FROM openings) AS edges JOIN lives USING (life)
    WHERE edges.cut_us < end_us
), changes AS (
    SELECT life, cut_us, arg_max(stage, (rank, from_us, stage = 'model_load')) AS current
    FROM cuts JOIN openings USING (life)
    WHERE from_us <= cut_us AND coalesce(to_us > cut_us, true)
    GROUP BY life, cut_us
    QUALIFY current IS DISTINCT FROM lag(current) OVER (PARTITION BY life ORDER BY cut_us)
), pieces AS MATERIALIZED (
    SELECT tenure, cluster, host, run, life, current AS stage, cut_us AS start_us,
           coalesce(lead(cut_us) OVER in_order, lives.end_us) AS end_us,
           (is_whole OR cut_us > lives.start_us) AND (has_ended OR lead(cut_us) OVER in_order IS NOT NULL) AS has_both_ends
    FROM changes JOIN lives USING (life)
    WINDOW in_order AS (PARTITION BY life ORDER BY cut_us)
)
SELECT pieces.* EXCLUDE (has_both_ends), kernel_us, if(stage = 'first_token', token_source, NULL) AS token_source,
       CASE WHEN stage = 'unknown' THEN NULL
            WHEN stage IN ('first_token', 'work') THEN 'work'
            WHEN stage IN ('model_load', 'tail') THEN stage
            WHEN stage = 'first_kernel' AND bool_or(stage = 'model_load') OVER (PARTITION BY tenure) THEN 'model_load'
            ELSE 'startup' END AS phase,
       has_both_ends AND stage <> 'unknown' AND NOT EXISTS (
           FROM rules.gaps JOIN rules.tenures USING (recording_id)
           WHERE tenures.tenure = pieces.tenure
             -- A boundary in a gap is put at one of its edges.
             AND (pieces.start_us BETWEEN gaps.start_us - 1000000 AND gaps.end_us + 1000000
                  OR pieces.end_us BETWEEN gaps.start_us - 1000000 AND gaps.end_us + 1000000)
       ) AS is_complete
FROM pieces LEFT JOIN (SELECT life, kernel_us, token_source FROM moments) USING (life);
