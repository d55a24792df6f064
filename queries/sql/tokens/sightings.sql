-- One row per replica and life that saw it: from when to when it can have served, and what was counted of that.
CREATE TABLE tokens.sightings AS
WITH seen AS (
    SELECT replica, recording_id, server, any_value(model) AS model,
           min(scraped_us) AS first_scrape_us, max(scraped_us) AS last_scrape_us,
           min(start_us) AS counted_from_us, max(end_us) FILTER (start_us IS NOT NULL) AS counted_to_us,
           count(prompt_tokens) > 0 AS has_prompt_tokens, count(output_tokens) > 0 AS has_output_tokens,
           count(requests) > 0 AS has_requests
    FROM tokens.scrapes
    GROUP BY replica, recording_id, server
), silences AS (
    SELECT recording_id, server, max(end_us) FILTER (end_us < first_us) AS silent_until_us,
           min(end_us) FILTER (end_us > last_us) AS silent_from_us
    FROM rules.server_samples JOIN tokens.lives USING (recording_id, server)
    WHERE tokens.is_silence(missing)
    GROUP BY ALL
)
SELECT seen.* EXCLUDE (first_scrape_us, last_scrape_us), instance, watched_from_us, watched_to_us,
       CASE WHEN counted_from_us < first_scrape_us THEN counted_from_us
            WHEN first_scrape_us > first_us THEN first_scrape_us
            -- Its counters were running already.
            ELSE least(first_scrape_us, coalesce(silent_until_us, born_us, watched_from_us)) END AS up_us,
       if(first_scrape_us = first_us, least(born_us, up_us), up_us) AS came_us,
       if(last_scrape_us = last_us, least(died_us, silent_from_us), last_scrape_us) AS went_us,
       -- Of lives that overlap, the one that began to count first goes on counting.
       max(counted_to_us) OVER (
           PARTITION BY replica ORDER BY counted_from_us, counted_to_us DESC, recording_id, server
           ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
       ) AS turn_us
FROM seen JOIN tokens.lives USING (recording_id, server) LEFT JOIN silences USING (recording_id, server);
