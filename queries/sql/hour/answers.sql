-- One row per question, cause and resource, with its share of the idle time.
--
-- Time spent waiting for a thread goes to that thread's own mix in the same second. It is summed
-- level by level, revisits allowed; listing paths would be exponential.
CREATE OR REPLACE TABLE rules.answers AS
WITH RECURSIVE edges AS MATERIALIZED (
    FROM rules.links WHERE waker IS NOT NULL
), ends AS MATERIALIZED (
    FROM rules.links WHERE waker IS NULL
), backward AS (
    SELECT 0 AS level, question, thread, sum(share) AS part FROM ends GROUP BY ALL
    UNION ALL
    SELECT level + 1, question, edges.thread, sum(part * share)
    FROM backward JOIN edges USING (question)
    WHERE edges.waker = backward.thread AND level < 30
    GROUP BY level, question, edges.thread
    HAVING sum(part * share) > 1e-7
), grounded AS MATERIALIZED (
    -- How much of each thread's time ends in a cause, and does not lead back to the feeder.
    SELECT question, thread, sum(part) AS part FROM backward GROUP BY ALL
), steps AS MATERIALIZED (
    -- A wait for a thread whose causes could not fill a hundredth of it is a deadlock.
    SELECT first_steps.*, part, waker IS NOT NULL AND coalesce(part, 0) * 1000000 < left_us / 100 AS is_deadlock
    FROM rules.first_steps
    LEFT JOIN grounded ON grounded.question = first_steps.question AND grounded.thread = waker
), forward AS (
    -- Dividing by `part` hands the whole wait to the causes that are reached.
    SELECT 0 AS level, question, waker AS thread, confidence, sum(share / part) AS weight
    FROM steps
    WHERE waker IS NOT NULL AND NOT is_deadlock
    GROUP BY ALL
    UNION ALL
    SELECT level + 1, question, waker, least(forward.confidence, edges.confidence), sum(weight * share)
    FROM forward JOIN edges USING (question, thread)
    WHERE level < 30
    GROUP BY level, question, waker, least(forward.confidence, edges.confidence)
    HAVING sum(weight * share) > 1e-6
), found AS (
    SELECT question, cause, resource, confidence, share FROM steps WHERE waker IS NULL
    UNION ALL
    SELECT question, 'lock', 'threads that wait for each other', 'low'::rules.confidence, share
    FROM steps WHERE is_deadlock
    UNION ALL
    SELECT question, cause, resource, least(reached.confidence, ends.confidence), weight * share
    FROM (SELECT question, thread, confidence, sum(weight) AS weight FROM forward GROUP BY ALL) AS reached
    JOIN ends USING (question, thread)
), summed AS (
    SELECT question, cause, resource, confidence, sum(share) AS share FROM found GROUP BY ALL
), notable AS (
    FROM summed QUALIFY share >= 0.0001 * max(share) OVER (PARTITION BY question)
)
SELECT * REPLACE (share / sum(share) OVER (PARTITION BY question) AS share) FROM notable;
