-- `links` as the steps of a walk from the feeder to a cause: each stop's shares add up to one.
CREATE OR REPLACE TABLE rules.steps AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT stop, next_stop, share FROM rules.links WHERE next_stop IS NOT NULL AND mix IS NOT NULL
), backward AS (
    SELECT 0 AS level, stop, sum(share) AS part FROM rules.links WHERE next_stop IS NULL AND mix IS NOT NULL GROUP BY ALL
    UNION ALL
    SELECT min(level) + 1, edges.stop, sum(part * share)
    FROM backward JOIN edges ON next_stop = backward.stop
    WHERE level < 30
    GROUP BY edges.stop
    HAVING sum(part * share) > 1e-7
), grounded AS MATERIALIZED (
    -- How much of each thread's time ends in a cause, and does not lead back to the feeder.
    SELECT links.*, coalesce(part, 0) AS part
    FROM rules.links LEFT JOIN (SELECT stop AS next_stop, sum(part) AS part FROM backward GROUP BY ALL) USING (next_stop)
    WHERE next_stop IS NOT NULL
), weighed AS MATERIALIZED (
    SELECT grounded.*, CASE WHEN mix IS NOT NULL THEN share * part WHEN is_inferred THEN share * (part + 1e-9) * scale ELSE share END AS weight
    FROM grounded LEFT JOIN (
        -- Of several likely wakers, those that have something to do are the likelier.
        SELECT stop, sum(share) / sum(share * (part + 1e-9)) AS scale FROM grounded WHERE is_inferred GROUP BY stop
    ) USING (stop)
), parts AS NOT MATERIALIZED (
    FROM weighed UNION ALL BY NAME SELECT *, share AS weight FROM rules.links WHERE next_stop IS NULL
), totals AS (
    SELECT stop, sum(weight) AS all_weight, sum(if(part >= 0.9, weight, 0)) AS saturated, sum(if(part < 0.7, weight, 0)) AS slack,
           saturated > sum(if(next_stop IS NULL, 0, weight)) / 2 AS is_paced
    FROM parts
    GROUP BY stop
), paced AS (
    -- Where most of a thread's waiting is for threads that never rest, those set its pace. Others,
    -- which have time to wait for the feeder, only happen to deliver in between.
    SELECT *, weight * CASE WHEN NOT is_paced THEN 1 WHEN part >= 0.9 THEN 1 + slack / saturated WHEN part < 0.7 THEN 0 ELSE 1 END AS paced,
           -- A wait for a thread whose causes could not fill a hundredth of it is a deadlock.
           coalesce(part * 1000000 < left_us / 100, false) AS is_deadlock
    FROM parts JOIN totals USING (stop)
)
SELECT stop, if(is_deadlock, NULL, next_stop) AS next_stop, mix, first_step, peer, is_deadlock,
       if(is_deadlock, 'low'::rules.confidence, confidence) AS confidence, paced / all_weight AS share
FROM paced
WHERE paced > 0;
