-- One row per question, cause, resource and thread in which that lay, with its share of the idle time
-- and the likeliest path to that thread.
CREATE OR REPLACE TABLE rules.answers AS
WITH summed AS MATERIALIZED (
    SELECT question,
           CASE WHEN is_deadlock THEN 'lock' WHEN peer IS NOT NULL THEN 'peer_wait' ELSE coalesce(mixes.cause, firsts.cause) END AS cause,
           if(is_deadlock, 'threads that wait for each other', coalesce(peer, mixes.resource, firsts.resource)) AS resource,
           coalesce(mixes.operation, firsts.operation) AS operation, path,
           rules.weaker(arrivals.confidence, steps.confidence) AS confidence, sum(weight * share) AS share
    FROM rules.steps
    JOIN rules.arrivals USING (stop)
    LEFT JOIN (SELECT mix, cause, resource, operation FROM rules.mixes) AS mixes USING (mix)
    LEFT JOIN (SELECT rowid AS first_step, cause, resource, operation FROM rules.first_steps) AS firsts USING (first_step)
    WHERE next_stop IS NULL
    GROUP BY ALL
), notable AS MATERIALIZED (
    SELECT summed.*
    FROM summed JOIN (SELECT question, max(share) AS most FROM summed GROUP BY ALL) USING (question)
    WHERE share >= 0.0001 * most
)
SELECT notable.* REPLACE (share / whole AS share)
FROM notable JOIN (SELECT question, sum(share) AS whole FROM notable GROUP BY ALL) USING (question);
