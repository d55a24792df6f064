-- One row per life whose start was seen: the moments at which its stages begin.
--
-- Small kernels run while a model loads, so the first kernel that counts is the first that no sign of
-- loading follows before work begins in earnest: at a quarter of the run's usual load or a tenth of the
-- GPU, and not in a short burst before half of its memory is allocated.
CREATE OR REPLACE TABLE rules.moments AS
WITH starts AS MATERIALIZED (
    SELECT *, opens_us IS NOT NULL AS serves,
           -- Some servers load a model only when it is asked for.
           coalesce(request_us < context_us OR (first_us > request_us + 1000000 AND EXISTS (
               FROM rules.load_signs WHERE load_signs.life = lives.life AND is_load AND at_us BETWEEN request_us + 500000 AND first_us
           )), false) AS is_lazy
    FROM rules.lives
    LEFT JOIN rules.contexts USING (life)
    LEFT JOIN rules.first_tokens USING (life)
    LEFT JOIN (SELECT DISTINCT life, first_us, last_us FROM rules.kernels) USING (life)
    WHERE is_seen
), signs AS MATERIALIZED (
    -- An idle server's waits say nothing, nor does what a request or a token brings about.
    SELECT load_signs.*, request_us
    FROM rules.load_signs JOIN starts USING (life)
    WHERE is_load AND if(is_lazy, load_signs.end_us <= opens_us OR at_us > request_us,
        load_signs.end_us <= least(request_us, token_us, starts.end_us) AND (kind <> 'download' OR coalesce(load_signs.start_us < opens_us, true)))
), halves AS (
    SELECT life, min(start_us) AS half_us
    FROM (
        FROM signs WHERE kind = 'growth'
        QUALIFY sum(bytes) OVER (PARTITION BY life ORDER BY start_us) >= sum(bytes) OVER (PARTITION BY life) / 2
    )
    GROUP BY life
), paced AS (
    SELECT life, start_us, end_us, busy_percent, half_us,
           sum(busy_us) FILTER (end_us <= half_us) OVER (PARTITION BY life) < 1000000 AS begins_with_burst,
           least(busy_percent, sum(busy_us) OVER (PARTITION BY life ORDER BY start_us RANGE BETWEEN CURRENT ROW AND 999999 FOLLOWING) / 10000)
               AS load_percent
    FROM rules.kernels LEFT JOIN halves USING (life)
), earnest AS (
    SELECT life, min(start_us) FILTER (NOT coalesce(begins_with_burst AND end_us <= half_us, false)) AS earnest_us
    FROM (
        FROM paced
        QUALIFY load_percent >= least(10, sum(load_percent * load_percent) OVER (PARTITION BY life) / sum(load_percent) OVER (PARTITION BY life) / 4)
    )
    GROUP BY life
), firsts AS MATERIALIZED (
    SELECT life, min(start_us) AS kernel_us, least(arg_min(end_us, start_us), kernel_us + 200000) AS kernel_end_us
    FROM rules.kernels LEFT JOIN (
        SELECT life, max(start_us) AS loading_us FROM signs JOIN earnest USING (life) WHERE start_us < earnest_us GROUP BY life
    ) USING (life)
    WHERE start_us >= coalesce(loading_us, 0)
    GROUP BY life
), loads AS (
    SELECT life, bool_or(start_us < coalesce(kernel_us, start_us + 1)) AS has_load,
           max(at_us) FILTER (start_us < coalesce(kernel_us, start_us + 1)) AS loaded_us,
           max(at_us) FILTER (at_us <= coalesce(request_us, at_us)) AS unasked_us
    FROM signs LEFT JOIN firsts USING (life)
    GROUP BY life
), active AS (
    -- The first kernel's own second has the wait for that kernel, which says nothing of a pause before it.
    SELECT life, max(second * 1000000 + active_us) AS active_until_us
    FROM rules.efforts LEFT JOIN firsts USING (life)
    WHERE active_us >= 300000 AND coalesce((second + 1) * 1000000 <= kernel_us, true)
    GROUP BY life
), warmed AS (
    -- Less than a fiftieth of the time is a health check's kernel, as in `prompts`.
    SELECT life, max(kernels.end_us) AS warm_us
    FROM rules.kernels JOIN starts USING (life)
    WHERE serves AND NOT is_lazy AND busy_percent >= 2 AND kernels.end_us <= coalesce(request_us, token_us, kernels.end_us)
    GROUP BY life
), spells AS (
    -- Unbroken activity of a server. In one that spins while it is idle, only the driver's counts.
    SELECT life, min(second) * 1000000 AS from_us, max(second * 1000000 + spent_us) AS to_us
    FROM (
        SELECT *, second - row_number() OVER (PARTITION BY life ORDER BY second) AS spell
        FROM (
            SELECT life, second, if(spins IS false, active_us, driver_us + alloc_us) AS spent_us
            FROM rules.efforts JOIN starts USING (life) LEFT JOIN (SELECT recording_id, run, spins FROM rules.servers) USING (recording_id, run)
            WHERE serves AND NOT is_lazy AND second * 1000000 + 500000 < coalesce(request_us, end_us)
        )
        WHERE spent_us >= 300000
    )
    GROUP BY life, spell
), prepared AS (
    SELECT *, greatest(opens_us, silent_us, unasked_us, warm_us, if(is_lazy, NULL, context_end_us)) AS prepared_us
    FROM starts LEFT JOIN firsts USING (life) LEFT JOIN loads USING (life) LEFT JOIN active USING (life) LEFT JOIN warmed USING (life)
), dated AS (
    -- A server is ready when it comes to rest after all of that.
    SELECT prepared.*, if(serves, least(greatest(prepared_us, to_us), request_us), NULL) AS ready_us,
           greatest(spawn_us, context_end_us, loaded_us, active_until_us) AS rest_us
    FROM prepared ASOF LEFT JOIN spells ON spells.life = prepared.life AND prepared_us + 500000 >= from_us
)
SELECT life, start_us, end_us, spawn_us, context_us, context_end_us, kernel_us, token_us, token_source,
       coalesce(has_load, false) AS has_load,
       -- The wait for the first request is no part of the start.
       if(request_us - ready_us >= 1000000, ready_us, NULL) AS wait_us, request_us,
       CASE WHEN is_lazy OR NOT serves THEN kernel_end_us
            WHEN kernel_us < ready_us THEN greatest(ready_us, least(kernel_end_us, request_us))
            ELSE ready_us END AS warm_end_us,
       CASE WHEN kernel_us IS NULL AND NOT serves THEN NULL
            WHEN NOT coalesce(has_load, false) THEN if(kernel_us < warm_end_us, least(context_end_us, kernel_us), NULL)
            WHEN kernel_us - rest_us > 1500000 AND kernel_us < warm_end_us THEN rest_us
            ELSE kernel_us END AS warm_up_us,
       CASE WHEN serves AND NOT has_ended THEN NULL
            WHEN serves AND coalesce(last_us <= ready_us, true) THEN closes_us
            WHEN last_us IS NOT NULL THEN if(has_ended OR end_us - last_us > 300000000, greatest(last_us, token_us), NULL)
            WHEN has_ended OR end_us - rest_us > 300000000 THEN if(has_load OR context_us IS NULL, rest_us, context_end_us) END AS tail_us
FROM dated;
