-- One row per stop and confidence in the way there: how much of the idle time reaches it, and the likeliest path.
--
-- Time spent waiting for a thread goes to that thread's own mix in the same second. It is summed
-- level by level, revisits allowed; listing paths would be exponential.
CREATE OR REPLACE TABLE rules.arrivals AS
WITH RECURSIVE named AS MATERIALIZED (
    SELECT stop, question, thread, name, thread = feeder AS is_feeder
    FROM (SELECT *, tick // 3600 AS tracer FROM rules.stops)
    JOIN (FROM rules.threads JOIN rules.tracers USING (recording_id)) USING (tracer, thread)
), edges AS MATERIALIZED (
    SELECT stop, next_stop, confidence, sum(share) AS share
    FROM rules.steps
    WHERE next_stop IN (SELECT stop FROM named)
    GROUP BY ALL
), forward AS (
    SELECT 0 AS level, stop, 'high'::rules.confidence AS confidence, 1::DOUBLE AS weight FROM named WHERE is_feeder
    UNION ALL
    SELECT min(level) + 1, next_stop, rules.weaker(forward.confidence, edges.confidence), sum(weight * share)
    FROM forward JOIN edges USING (stop)
    WHERE level < 30
    GROUP BY next_stop, rules.weaker(forward.confidence, edges.confidence)
    HAVING sum(weight * share) > 1e-6
), reached AS MATERIALIZED (
    -- Far down, a path is a detour that some shorter one outweighs.
    FROM (SELECT stop, confidence, sum(weight) AS weight, arg_max(level, weight) FILTER (level <= 8) AS level FROM forward GROUP BY ALL)
    JOIN named USING (stop)
), trails AS (
    -- The same walk with names, only as deep as some thread's weightiest level.
    SELECT 0 AS level, stop, thread, 'high'::rules.confidence AS confidence, 1::DOUBLE AS weight, [name] AS path, depth
    FROM named JOIN (SELECT question, max(level) AS depth FROM reached GROUP BY ALL) USING (question)
    WHERE is_feeder
    UNION ALL
    SELECT level, stop, thread, confidence, weight, list_append(path, name), depth
    FROM (
        SELECT min(level) + 1 AS level, next_stop AS stop, rules.weaker(trails.confidence, edges.confidence) AS confidence,
               sum(weight * share) AS weight, arg_max(path, (weight * share, thread)) AS path, min(depth) AS depth
        FROM trails JOIN edges USING (stop)
        WHERE level < depth
        GROUP BY next_stop, rules.weaker(trails.confidence, edges.confidence)
        HAVING sum(weight * share) > 1e-6
    ) JOIN named USING (stop)
)
SELECT stop, question, confidence, reached.weight, coalesce(path, [name]) AS path
FROM reached LEFT JOIN trails USING (stop, confidence, level);
