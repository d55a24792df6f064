-- One row per scrape that counts and minute of it, cut to the time that was asked for. The row has the part of
-- the scrape's counts from `before` to `upto`, both from 0 to 1.

-- Whole numbers that add up to `total` exactly.
CREATE MACRO tokens.portion(total, before, upto) AS round(total * upto) - round(total * before);

CREATE TABLE tokens.counts AS
WITH asked AS (
    SELECT if(run IS NULL, since_us, (SELECT min(start_us) FROM rules.wanted)) AS since_us,
           if(run IS NULL, until_us, (SELECT max(end_us) FROM rules.wanted)) AS until_us
    FROM rules.scope
), kept AS (
    SELECT scrapes.*, greatest(start_us, turn_us, watched_from_us, since_us) AS from_us, least(end_us, until_us) AS to_us,
           -- One reading is a request on its way in. Two in a row are a queue.
           coalesce(waiting > 0 AND lag(waiting) OVER in_order > 0, false)
               OR coalesce(kv_cache_fraction >= 0.9 AND lag(kv_cache_fraction) OVER in_order >= 0.9, false) AS is_full
    FROM tokens.scrapes JOIN tokens.sightings USING (replica, recording_id, server) SEMI JOIN tokens.replicas USING (replica)
    CROSS JOIN asked
    WINDOW in_order AS (PARTITION BY replica, recording_id, server ORDER BY scraped_us)
)
SELECT * EXCLUDE (start_us, end_us, from_us, to_us, instance),
       greatest(from_us, minute * 60000000) AS part_start_us, least(to_us, (minute + 1) * 60000000) AS part_end_us,
       (part_start_us - start_us) / (end_us - start_us) AS before, (part_end_us - start_us) / (end_us - start_us) AS upto
FROM (
    SELECT *, unnest(range(from_us // 60000000, (to_us - 1) // 60000000 + 1)) AS minute
    FROM kept
    WHERE start_us IS NOT NULL AND from_us < to_us
);
