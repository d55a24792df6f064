-- `server_delays` as reasons for which a server's feeder was delayed.
--
-- A feeder that polls has no waker. What is not `batching` of its waits goes to the thread that
-- worked most for the open requests.
CREATE OR REPLACE TABLE rules.server_steps AS
WITH split AS MATERIALIZED (
    SELECT *, coalesce(feeder_naps AND cause = 'sleep' AND NOT in_loop, false) AS is_nap,
           coalesce(if(is_passive, is_by_queue OR NOT is_nap, takes_polling AND cause = 'polling')::INTEGER
                    * open_us * batching_share, 0) AS batching_us,
           worker IS NOT NULL AND waker IS NULL AND if(cause = 'gil', polls_for_gil, is_passive AND NOT is_nap) AS is_handed_on
    FROM rules.server_delays LEFT JOIN rules.batches USING (question)
)
SELECT question, waker, is_inferred, cause, resource, operation, confidence,
       open_us - batching_us AS left_us, is_proven AS is_serving,
       if(NOT is_proven AND waker IS NOT NULL, port, NULL) AS unproven_port
FROM split
WHERE NOT is_handed_on
UNION ALL BY NAME
SELECT question, worker AS waker, false AS is_inferred, 'medium'::rules.confidence AS confidence,
       open_us - batching_us AS left_us, true AS is_serving
FROM split
WHERE is_handed_on
UNION ALL BY NAME
SELECT question, 'batching' AS cause, batching_confidence AS confidence, batching_us AS left_us FROM split
UNION ALL BY NAME
SELECT question, 'no_demand' AS cause, port AS resource, taken_confidence AS confidence,
       taken_us * (1 - call_share) AS left_us
FROM split
UNION ALL BY NAME
SELECT question, 'network' AS cause, peer AS resource, taken_confidence AS confidence, taken_us * call_share AS left_us
FROM split;
