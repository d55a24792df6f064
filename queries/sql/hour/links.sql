-- One row per stop and part of its thread's time, which leads to `next_stop` or ends in a cause. The part is a `mix`,
-- or for the feeder a row of `first_steps`.
--
-- Time spent waiting for the feeder is left out: it cannot be why the feeder waits. A wait for a `peer` ends there.
CREATE OR REPLACE TABLE rules.links AS
WITH others AS MATERIALIZED (
    SELECT stop, question, seat, waker, waker IS NOT DISTINCT FROM feeder AS is_for_feeder, mix, confidence, duration_us,
           delay_us, is_passive AND delay_us IS NOT NULL AS is_passive, is_inbound
    FROM (
        SELECT mix, thread, waker, confidence, state = 'inbound_socket' AS is_inbound,
               relation IN ('wait', 'relay', 'gpu_wait') AND coalesce(cause, '') NOT IN ('storage', 'memory_pressure') AND state <> 'gil'
                   AS is_passive,
               unnest(series, recursive := true)
        FROM rules.mixes
        WHERE thread IN (SELECT thread FROM rules.stops WHERE thread <> feeder)
    )
    JOIN (
        FROM rules.stops LEFT JOIN (
            SELECT question, sum(left_us) AS delay_us FROM rules.first_steps WHERE is_serving AND waker IS NOT NULL GROUP BY ALL
        ) USING (question)
        WHERE thread <> feeder
    ) USING (tick, thread)
), totals AS (
    -- A server's threads matter only for as long as they delayed the feeder with a request open. Their
    -- work fills that time first, then their waits, and last their waits for new requests.
    SELECT stop, sum(if(is_passive, 0, duration_us)) AS work_us, sum(if(is_passive AND NOT is_inbound, duration_us, 0)) AS waits_us,
           least(1, greatest(1e-4, (max(delay_us) - work_us) / waits_us)) AS waits_weight,
           work_us + waits_us * waits_weight + sum(if(is_passive AND is_inbound, duration_us, 0)) * 1e-6 AS all_us
    FROM others
    GROUP BY stop
), parts AS (
    SELECT stop, question, seat, waker, mix, confidence,
           duration_us * CASE WHEN NOT is_passive THEN 1 WHEN is_inbound THEN 1e-6 ELSE waits_weight END / all_us AS share
    FROM others JOIN totals USING (stop)
    WHERE NOT is_for_feeder
    UNION ALL BY NAME
    SELECT stop, question, seat, waker, first_steps.rowid AS first_step, confidence, share, is_inferred, left_us
    FROM rules.first_steps JOIN rules.stops USING (question)
    WHERE thread = feeder
)
SELECT stop, next_stop, mix, first_step, peer, confidence, share, is_inferred, left_us
FROM parts
LEFT JOIN rules.peers USING (seat, waker)
LEFT JOIN (SELECT question, thread AS waker, stop AS next_stop FROM rules.stops) USING (question, waker);
