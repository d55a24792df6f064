-- One row per replica and stretch of all time with one `status`:
--   counted:   scrapes say what it made.
--   down:      it made nothing, since it had not started, was loading or had stopped.
--   unscraped: it can have made tokens that nobody counted.
CREATE TABLE tokens.spells AS
WITH silences AS (
    -- A silence lasts until the next scrape, or until that one's counts begin.
    SELECT recording_id, server, at_us AS start_us, lead(quiet_until_us) OVER (PARTITION BY recording_id, server ORDER BY at_us) AS end_us
    FROM (
        SELECT recording_id, server, end_us AS at_us, if(tokens.is_silence(missing), end_us, NULL) AS quiet_until_us
        FROM rules.server_samples WHERE missing IS NOT NULL
        UNION ALL
        SELECT recording_id, server, scraped_us, min(start_us) FROM tokens.scrapes GROUP BY ALL
    )
    QUALIFY quiet_until_us = at_us AND end_us > start_us
), intervals AS (
    SELECT replica, 'counted' AS sign, part_start_us AS start_us, part_end_us AS end_us FROM tokens.counts
    UNION ALL
    SELECT replica, 'silent', start_us, end_us FROM silences JOIN tokens.sightings USING (recording_id, server)
    UNION ALL
    SELECT replica, 'up', up_us, went_us FROM tokens.sightings
    UNION ALL
    SELECT replica, 'up', start_us, end_us FROM rules.gaps JOIN tokens.sightings USING (recording_id)
    UNION ALL
    SELECT replica, 'watched', watched_from_us, watched_to_us FROM tokens.sightings
    UNION ALL
    SELECT replica, 'always', 0, rules.end_us(NULL::TIMESTAMPTZ) FROM tokens.replicas
), steps AS (
    SELECT replica, sign, at_us, sum(step) AS step
    FROM (SELECT replica, sign, unnest([start_us, end_us]) AS at_us, unnest([1, -1]) AS step FROM intervals WHERE start_us < end_us)
    GROUP BY ALL
    HAVING sum(step) <> 0
)
SELECT DISTINCT replica, at_us AS start_us,
       min(at_us) OVER (PARTITION BY replica ORDER BY at_us RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE GROUP) AS end_us,
       CASE WHEN sum(step) FILTER (sign = 'counted') OVER so_far > 0 THEN 'counted'
            WHEN sum(step) FILTER (sign = 'silent') OVER so_far > 0 THEN 'down'
            WHEN sum(step) FILTER (sign = 'up') OVER so_far > 0 THEN 'unscraped'
            WHEN sum(step) FILTER (sign = 'watched') OVER so_far > 0 THEN 'down'
            ELSE 'unscraped' END AS status
FROM steps SEMI JOIN tokens.replicas USING (replica)
WINDOW so_far AS (PARTITION BY replica ORDER BY at_us)
QUALIFY end_us IS NOT NULL;
