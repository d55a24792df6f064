-- One row per question and part of the time of each thread that its feeder waits for, directly or
-- not. Time spent waiting for the feeder is left out: it cannot be why the feeder waits.
CREATE OR REPLACE TABLE rules.links AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT DISTINCT recording_id, second, thread, waker FROM rules.mixes WHERE waker IS NOT NULL
), reachable AS (
    SELECT question, recording_id, second, feeder, feeder AS thread FROM rules.questions
    UNION
    SELECT question, recording_id, second, feeder, waker
    FROM reachable JOIN edges USING (recording_id, second, thread)
)
SELECT question, thread, waker, cause, resource, confidence,
       duration_us / sum(duration_us) OVER (PARTITION BY question, thread) AS share
FROM reachable JOIN rules.mixes USING (recording_id, second, thread)
WHERE thread <> feeder
QUALIFY waker IS DISTINCT FROM feeder;
