-- One row per question and thread that its feeder waits for, directly or not, and one for the feeder.
-- A rank on another GPU is none of them.
CREATE OR REPLACE TABLE rules.stops AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT unnest(series).tick AS tick, thread, waker FROM rules.mixes WHERE waker IS NOT NULL
), reachable AS (
    SELECT question, seat, tick, feeder, waker AS thread
    FROM rules.first_steps JOIN rules.questions USING (question) ANTI JOIN rules.peers USING (seat, waker)
    WHERE waker <> feeder
    UNION
    SELECT question, seat, tick, feeder, waker
    FROM reachable JOIN edges USING (tick, thread) ANTI JOIN rules.peers USING (seat, waker)
    WHERE waker <> feeder
)
SELECT (row_number() OVER ())::INTEGER AS stop, *
FROM (FROM reachable UNION ALL SELECT question, seat, tick, feeder, feeder FROM rules.questions);
