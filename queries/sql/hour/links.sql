-- One row per question and part of the time of its feeder, and of each thread that the feeder waits
-- for, directly or not. Time spent waiting for the feeder is left out: it cannot be why the feeder
-- waits. A wait for a rank on another GPU ends there, as `peer_wait`.
CREATE OR REPLACE TABLE rules.links AS
WITH RECURSIVE edges AS MATERIALIZED (
    SELECT recording_id, second, thread, waker FROM rules.mixes WHERE waker IS NOT NULL
    UNION
    SELECT recording_id, second, feeder, waker FROM rules.first_steps JOIN rules.questions USING (question) WHERE waker IS NOT NULL
), peers AS MATERIALIZED (
    SELECT question, threads.thread AS waker, label
    FROM rules.questions
    JOIN rules.ranks USING (recording_id)
    JOIN rules.threads USING (recording_id, process)
    SEMI JOIN (SELECT recording_id, second, waker AS thread FROM edges) USING (recording_id, second, thread)
    WHERE ranks.run = owner AND process <> traced_process AND NOT list_contains(devices, device)
), reachable AS (
    SELECT question, recording_id, second, feeder, feeder AS thread FROM rules.questions
    UNION
    SELECT question, recording_id, second, feeder, waker
    FROM reachable JOIN edges USING (recording_id, second, thread) ANTI JOIN peers USING (question, waker)
), served AS (
    SELECT question, sum(left_us) AS delay_us FROM rules.first_steps WHERE is_serving AND waker IS NOT NULL GROUP BY ALL
), others AS (
    -- A server's threads matter only for as long as they delayed the feeder with a request open. Their
    -- work fills that time first, then their waits, and last their waits for new requests.
    SELECT question, thread, feeder, waker, is_inferred, cause, resource, operation, confidence,
           relation IN ('wait', 'relay', 'gpu_wait') AND coalesce(cause, '') NOT IN ('storage', 'memory_pressure') AND state <> 'gil' AS is_passive,
           duration_us * CASE WHEN delay_us IS NULL OR NOT is_passive THEN 1
                              WHEN state = 'inbound_socket' THEN 1e-6
                              ELSE least(1, greatest(1e-4,
                                  (delay_us - sum(if(is_passive, 0, duration_us)) OVER of_thread)
                                  / sum(if(is_passive AND state <> 'inbound_socket', duration_us, 0)) OVER of_thread
                              )) END AS weight
    FROM reachable JOIN rules.mixes USING (recording_id, second, thread) LEFT JOIN served USING (question)
    WHERE thread <> feeder
    WINDOW of_thread AS (PARTITION BY question, thread)
), parts AS (
    SELECT * EXCLUDE (feeder, is_passive, weight), weight / sum(weight) OVER (PARTITION BY question, thread) AS share
    FROM others
    QUALIFY waker IS DISTINCT FROM feeder
    UNION ALL BY NAME
    SELECT question, feeder AS thread, waker, is_inferred, cause, resource, operation, confidence, share, left_us
    FROM rules.first_steps JOIN rules.questions USING (question)
)
SELECT question, thread, left_us IS NOT NULL AS is_feeder, is_inferred, operation, confidence, share, left_us,
       if(label IS NULL, waker, NULL) AS waker,
       if(label IS NULL, cause, 'peer_wait') AS cause,
       coalesce(label, resource) AS resource
FROM parts LEFT JOIN peers USING (question, waker);
