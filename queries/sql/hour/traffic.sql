-- One row per question about a server that is ready: for how long no request was open, and a call for one was.
--
-- The kernel's requests decide where they account for the GPU's work. Where they do not, as behind a Unix
-- socket or without root, the server's own gauges do.
-- One that refuses scrapes, or queues requests for its model, is not ready.
CREATE OR REPLACE TABLE rules.traffic AS
WITH asked AS MATERIALIZED (
    SELECT *, owner AS run FROM rules.questions
), traced AS (
    SELECT question, port, peer, confidence, spins, first_us, open_us, coalesce(call_us, 0) AS call_us,
           -- Work with no request in sight was asked for unseen, as by the second of two on one connection.
           is_declared OR sum(if(second * 1000000 >= start_us AND is_own_work, busy_us, 0)) OVER around
               <= 2 * coalesce(sum(open_us) OVER around, 0) + 100000 AS is_seen,
           is_declared OR coalesce(first_us < (second + 1) * 1000000, false) AS has_been_asked,
           greatest(rules.part_in(second, start_us, end_us) - coalesce(open_us, 0), 0) AS quiet_us,
           second * 1000000 >= batches_from_us AS has_started
    FROM asked
    JOIN rules.servers USING (recording_id, run)
    LEFT JOIN (FROM rules.demand WHERE rules.is_of_hour(second)) USING (recording_id, run, second)
    LEFT JOIN (
        SELECT DISTINCT recording_id, run, device, second, true AS is_own_work FROM rules.port_work
        WHERE NOT is_shared AND rules.is_of_hour(second)
    ) USING (recording_id, run, device, second)
    WHERE rules.part_in(second, start_us, end_us) > 0
    WINDOW around AS (PARTITION BY recording_id, device, feeder ORDER BY second RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING)
), scraped AS (
    -- Gauges are coarse. Of a feeder that sets no timer while it has no request, its other waits are the quiet time.
    SELECT question, sum(if(is_active, 0, blocked_us)) OVER feeding AS idly_blocked_us,
           sum(if(is_active, 0, all_us)) OVER feeding AS inactive_us,
           idly_blocked_us < inactive_us / 5 AS spins,
           if(is_active AND sum(timed_us) OVER around > 20000
                  AND coalesce(sum(timed_us) FILTER (NOT is_active) OVER feeding < idly_blocked_us / 5,
                               sum(untimed_us) OVER around > sum(timed_us) OVER around / 5),
              untimed_us, 1000000 * (1 - open_share)) AS quiet_us
    FROM asked
    JOIN (FROM rules.queues WHERE tells_demand) USING (run, device, second)
    JOIN (
        SELECT question, sum(duration_us) AS all_us, sum(if(is_timed, duration_us, 0)) AS timed_us,
               sum(if(state IN ('running', 'yield', 'spin', 'runnable', 'throttled', 'gil'), 0, duration_us)) AS blocked_us,
               sum(if(NOT is_timed AND state IN ('futex', 'pipe', 'unix_socket', 'epoll', 'inbound_socket'), duration_us, 0)) AS untimed_us
        FROM rules.delays
        GROUP BY ALL
    ) USING (question)
    WINDOW feeding AS (PARTITION BY recording_id, device, feeder),
           around AS (feeding ORDER BY second RANGE BETWEEN 2 PRECEDING AND 2 FOLLOWING)
), joined AS (
    SELECT question, recording_id, run, second, peer, coalesce(port, metrics_port) AS port, coalesce(call_us, 0) AS call_us,
           scraped.question IS NOT NULL AND (sees_requests IS NOT true OR (is_seen IS false AND is_active)) AS is_by_gauges,
           CASE WHEN NOT is_by_gauges THEN traced.confidence
                WHEN is_stuck THEN coalesce(traced.confidence, 'low')
                WHEN is_active OR is_sampled THEN 'medium' ELSE 'high' END::rules.confidence AS certainty,
           if(is_by_gauges, scraped.spins AND NOT may_be_loading, traced.spins) AS spins,
           if(is_by_gauges, has_served, has_been_asked) AS is_proven,
           if(is_by_gauges, least(scraped.quiet_us, 1000000 - coalesce(open_us, 0)), traced.quiet_us) AS quiet_us,
           coalesce(waiting_share, 0) * 1000000 AS waiting_us, is_active, has_started
    FROM asked
    LEFT JOIN traced USING (question)
    LEFT JOIN scraped USING (question)
    LEFT JOIN rules.queues USING (run, device, second)
    LEFT JOIN (SELECT recording_id, run, is_proven AS sees_requests FROM rules.servers) USING (recording_id, run)
    WHERE is_by_gauges OR (is_seen AND is_unready IS NOT true)
)
SELECT joined.* EXCLUDE (recording_id, run, second, is_active, has_started),
       -- A request that no work follows has hung, and is not being held for a batch.
       coalesce(if(is_by_gauges, is_active, has_started AND (is_active OR worked.second <= joined.second + 5)), false) AS may_batch
FROM joined ASOF LEFT JOIN (
    FROM rules.prompts WHERE is_prompted AND second BETWEEN rules.hour_start_us() // 1000000 AND rules.hour_end_us() // 1000000 + 5
) AS worked
  ON worked.recording_id = joined.recording_id AND worked.run = joined.run AND joined.second <= worked.second;
