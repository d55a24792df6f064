-- One row per import, run and unbroken time in which its model servers had no request.
--
-- Scrapes are up to minutes apart, so a gauge says little of the time between two. That time counts only if the gauges
-- are zero at both ends and no counter moved.
CREATE TABLE rules.lulls AS
WITH scrapes AS (
    SELECT recording_id, run, end_us, min(port) AS port, max(start_us) AS start_us,
           bool_and(missing IS NULL AND running IS NOT DISTINCT FROM 0 AND coalesce(waiting, 0) = 0) AS is_empty,
           coalesce(max(greatest(prompt_tokens, output_tokens, requests)) > 0, false) AS has_progress
    FROM rules.server_samples
    SEMI JOIN rules.imports USING (recording_id)
    JOIN (SELECT recording_id, server, port FROM rules.model_servers) USING (recording_id, server)
    GROUP BY ALL
), quiet AS (
    SELECT * REPLACE (greatest(start_us, lag(end_us) OVER in_order) AS start_us)
    FROM scrapes
    WINDOW in_order AS (PARTITION BY recording_id, run ORDER BY end_us)
    QUALIFY is_empty AND lag(is_empty, 1, true) OVER in_order AND NOT has_progress AND scrapes.start_us < end_us
)
-- The time that is not quiet so far stays the same throughout a lull.
SELECT recording_id, run, 'port ' || nullif(min(port), 0) AS port, min(start_us) AS start_us, max(end_us) AS end_us
FROM (SELECT *, end_us - sum(end_us - start_us) OVER (PARTITION BY recording_id, run ORDER BY end_us) AS lull FROM quiet)
GROUP BY recording_id, run, lull;
