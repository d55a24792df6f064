-- One row per question, cause, resource and thread in which that lay, with its share of the idle time
-- and the likeliest path to that thread.
--
-- Time spent waiting for a thread goes to that thread's own mix in the same second. It is summed
-- level by level, revisits allowed; listing paths would be exponential.
CREATE OR REPLACE TABLE rules.answers AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT question, steps.thread, waker, confidence, name, sum(share) AS share
    FROM rules.steps JOIN rules.questions USING (question)
    JOIN rules.threads ON threads.recording_id = questions.recording_id AND threads.thread = waker
    GROUP BY ALL
), forward AS (
    SELECT 0 AS level, question, thread, 'high'::rules.confidence AS confidence, 1::DOUBLE AS weight, [name] AS path
    FROM (SELECT *, feeder AS thread FROM rules.questions) JOIN rules.threads USING (recording_id, thread)
    UNION ALL
    SELECT level + 1, question, waker, least(forward.confidence, edges.confidence), sum(weight * share),
           -- Far down, a path is a detour that some shorter one outweighs.
           arg_max(if(level < 8, list_append(path, name), [name]), (weight * share, thread))
    FROM forward JOIN edges USING (question, thread)
    WHERE level < 30
    GROUP BY level, question, waker, least(forward.confidence, edges.confidence)
    HAVING sum(weight * share) > 1e-6
), reached AS (
    SELECT question, thread, confidence, sum(weight) AS weight, arg_max(path, (level <= 8, weight)) AS path
    FROM forward
    GROUP BY ALL
), summed AS (
    SELECT question, cause, resource, operation, path, least(reached.confidence, steps.confidence) AS confidence,
           sum(weight * share) AS share
    FROM reached JOIN rules.steps USING (question, thread)
    WHERE waker IS NULL
    GROUP BY ALL
), notable AS (
    FROM summed QUALIFY share >= 0.0001 * max(share) OVER (PARTITION BY question)
)
SELECT * REPLACE (share / sum(share) OVER (PARTITION BY question) AS share) FROM notable;
