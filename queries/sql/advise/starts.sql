-- One row per node and run that worked: when, and how long it took to start if that was seen.
--
-- Time spent listening for the first request is no part of a start. A run that took over an hour was waiting too.
-- An import knows a run only from the first scrape that names it, so its figure is no measure of a cold start.
CREATE TABLE advice.starts AS
WITH worked AS MATERIALIZED (
    SELECT node, run, min(start_s) AS first_work_s, max(start_s) AS last_work_s, arg_min(gpu_uuid, start_s) AS gpu_uuid,
           arg_min(is_imported, start_s) AS is_imported
    FROM advice.stretches WHERE activity = 'work' AND run IS NOT NULL GROUP BY ALL
), listened AS (
    SELECT node, run, sum(seconds) AS listened_s
    FROM (
        SELECT node, run, max(end_second) - second AS seconds FROM rules.attributed JOIN worked USING (gpu_uuid, run)
        WHERE second < first_work_s AND state = 'idle' AND is_at_rest IS NOT FALSE
        GROUP BY node, run, second
        HAVING sum(gpu_seconds) FILTER (cause = 'no_demand') >= 0.8 * sum(gpu_seconds)
    )
    GROUP BY ALL
)
SELECT node, run, service, gang, first_work_s, last_work_s, is_imported,
       CASE WHEN first_work_s + 1 > started_s AND first_work_s - started_s - coalesce(listened_s, 0) <= 3600
                 AND EXISTS (FROM rules.watches WHERE watches.gpu_uuid = worked.gpu_uuid
                             AND start_us <= (started_s + 1) * 1e6 AND end_us > first_work_s * 1e6)
            THEN greatest(ceil(first_work_s - started_s) - coalesce(listened_s, 0), 1)::BIGINT END AS took_s
FROM worked
JOIN advice.runs USING (node, run)
LEFT JOIN listened USING (node, run);
