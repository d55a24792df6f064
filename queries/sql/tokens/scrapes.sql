-- One row per life, replica and good scrape, with the time in which its counts grew. A `replica` is one model
-- of one instance.
--
-- The first counts of a server reach back to its start, but it made nothing while it was silent, or had no GPU.
CREATE MACRO tokens.is_silence(missing) AS missing IN ('not listening', 'loading');

CREATE TABLE tokens.scrapes AS
WITH good AS (
    -- Rows repeat only if someone has copied a file.
    SELECT DISTINCT recording_id, server, model, start_us, end_us, prompt_tokens, output_tokens, requests, running, waiting,
           kv_cache_fraction, is_reset
    FROM rules.server_samples
    WHERE missing IS NULL
), silences AS (
    SELECT recording_id, server, end_us AS silent_us FROM rules.server_samples WHERE tokens.is_silence(missing)
), first_holds AS (
    SELECT recording_id, server, min(start_us) AS held_us FROM rules.server_gpus GROUP BY ALL
), dated AS (
    SELECT good.* EXCLUDE (start_us, end_us, is_reset), instance, good.end_us AS scraped_us,
           -- A last scrape can come just after the recording's end.
           least(good.end_us, watched_to_us) AS to_us,
           CASE WHEN good.start_us IS NULL THEN NULL
                WHEN is_reset OR good.end_us = first_us
                THEN greatest(good.start_us, silent_us, if(held_us > watched_from_us AND held_us < good.end_us, held_us, NULL))
                ELSE good.start_us END AS from_us
    FROM good
    ASOF LEFT JOIN silences
      ON silences.recording_id = good.recording_id AND silences.server = good.server AND good.end_us > silent_us
    JOIN tokens.lives ON lives.recording_id = good.recording_id AND lives.server = good.server
    LEFT JOIN first_holds ON first_holds.recording_id = good.recording_id AND first_holds.server = good.server
), replicas AS (
    -- One target or series may name the model and another not, and some servers name it only after a request.
    SELECT instance, model, is_sole, name, dense_rank() OVER (ORDER BY instance, name) AS replica
    FROM (
        SELECT *, count(model) OVER whole <= 1 AS is_sole, if(is_sole, min(model) OVER whole, model) AS name
        FROM (SELECT instance, model, count(coalesce(prompt_tokens, output_tokens, requests)) > 0 AS has_counts FROM dated GROUP BY ALL)
        WINDOW whole AS (PARTITION BY instance)
    )
    -- Beside several models, gauges that name none are the whole server's, and no further model that shares its cost.
    WHERE is_sole OR model IS NOT NULL OR has_counts
)
SELECT recording_id, server, dated.instance, replica, name AS model, is_sole, scraped_us,
       min(if(from_us IS NULL, NULL, least(from_us, to_us - 1))) AS start_us, to_us AS end_us,
       sum(COLUMNS(['prompt_tokens', 'output_tokens', 'requests']))::BIGINT, max(COLUMNS(['running', 'waiting', 'kv_cache_fraction']))
FROM dated JOIN replicas ON replicas.instance = dated.instance AND replicas.model IS NOT DISTINCT FROM dated.model
GROUP BY recording_id, server, dated.instance, replica, name, is_sole, scraped_us, to_us;
