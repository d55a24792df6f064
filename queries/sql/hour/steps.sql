-- `links` as the steps of a walk from the feeder to a cause: each thread's shares add up to one.
CREATE OR REPLACE TABLE rules.steps AS
WITH RECURSIVE edges AS MATERIALIZED (
    FROM rules.links WHERE waker IS NOT NULL AND NOT is_feeder
), backward AS (
    SELECT 0 AS level, question, thread, sum(share) AS part FROM rules.links WHERE waker IS NULL AND NOT is_feeder GROUP BY ALL
    UNION ALL
    SELECT level + 1, question, edges.thread, sum(part * share)
    FROM backward JOIN edges USING (question)
    WHERE edges.waker = backward.thread AND level < 30
    GROUP BY level, question, edges.thread
    HAVING sum(part * share) > 1e-7
), grounded AS (
    -- How much of each thread's time ends in a cause, and does not lead back to the feeder.
    SELECT question, thread AS waker, sum(part) AS part FROM backward GROUP BY ALL
), weighed AS (
    SELECT * REPLACE (coalesce(part, 0) AS part), CASE
               WHEN waker IS NULL THEN share
               WHEN NOT is_feeder THEN share * coalesce(part, 0)
               -- Of several likely wakers, those that have something to do are the likelier.
               WHEN is_inferred THEN share * (coalesce(part, 0) + 1e-9) * sum(share) OVER alike
                                     / sum(share * (coalesce(part, 0) + 1e-9)) OVER alike
               ELSE share END AS weight
    FROM rules.links LEFT JOIN grounded USING (question, waker)
    WINDOW alike AS (PARTITION BY question, thread, is_inferred AND waker IS NOT NULL)
), pipelined AS (
    -- Where most of a thread's waiting is for threads that never rest, those set its pace. Others,
    -- which have time to wait for the feeder, only happen to deliver in between.
    SELECT *, sum(weight) FILTER (waker IS NOT NULL AND part >= 0.9) OVER of_thread AS saturated,
           coalesce(sum(weight) FILTER (waker IS NOT NULL AND part < 0.7) OVER of_thread, 0) AS slack,
           weight * CASE WHEN waker IS NULL OR coalesce(saturated, 0) <= sum(weight) FILTER (waker IS NOT NULL) OVER of_thread / 2 THEN 1
                         WHEN part >= 0.9 THEN 1 + slack / saturated
                         WHEN part < 0.7 THEN 0
                         ELSE 1 END AS paced,
           -- A wait for a thread whose causes could not fill a hundredth of it is a deadlock.
           is_feeder AND waker IS NOT NULL AND part * 1000000 < left_us / 100 AS is_deadlock
    FROM weighed
    WINDOW of_thread AS (PARTITION BY question, thread)
)
SELECT question, thread, operation,
       if(is_deadlock, NULL, waker) AS waker,
       if(is_deadlock, 'lock', cause) AS cause,
       if(is_deadlock, 'threads that wait for each other', resource) AS resource,
       if(is_deadlock, 'low'::rules.confidence, confidence) AS confidence,
       paced / sum(paced) OVER (PARTITION BY question, thread) AS share
FROM pipelined
WHERE paced > 0;
