-- `answers`, with less confidence in each cause that overlap with the GPU's work could account for.
--
-- For some time the GPU worked while the feeder was not waiting for it, and nothing says which of the
-- feeder's time that hid. A cause is certain as far as it would remain if it had all been that cause's.
--
-- A run that listens and has not had a request yet may be idle, loading, or a stuck trainer. It is idle
-- unless the threads that its feeder waits for are mostly at work, or blocked in a call.
CREATE OR REPLACE TABLE rules.verdicts AS
WITH followed AS NOT MATERIALIZED (
    SELECT *, len(path) > 1 OR cause = 'peer_wait' AS is_followed FROM rules.answers
), quiet AS (
    SELECT question, port, certainty
    FROM followed
    JOIN (SELECT question, max(unproven_port) AS port FROM rules.first_steps WHERE unproven_port IS NOT NULL GROUP BY ALL) USING (question)
    LEFT JOIN (SELECT question, certainty FROM rules.traffic) USING (question)
    GROUP BY ALL
    HAVING coalesce(sum(share) FILTER (is_followed AND (
        rules.kind_of(cause) IN ('cpu', 'storage') OR (cause = 'network' AND operation IS NULL)
    )), 0) < 0.5
), kinds AS MATERIALIZED (
    SELECT *, rules.kind_of(cause) AS kind
    FROM (
        SELECT * REPLACE (if(is_quiet, 'no_demand', cause) AS cause, if(is_quiet, port, resource) AS resource,
                          if(is_quiet, path[:1], path) AS path, if(is_quiet, certainty, confidence) AS confidence)
        FROM (SELECT *, (is_followed OR cause = 'lock') AND port IS NOT NULL AS is_quiet FROM followed LEFT JOIN quiet USING (question))
    )
), overlapped AS MATERIALIZED (
    FROM rules.busy_time WHERE overlap_us > 0 AND NOT is_ordered
), spent AS MATERIALIZED (
    SELECT question, rules.kind_of(cause) AS kind, sum(duration_us) AS own_us
    FROM rules.delays SEMI JOIN overlapped USING (question)
    WHERE NOT is_waiting_for_gpu
    GROUP BY ALL
), laid AS (
    SELECT question, kind, sum(share) AS share,
           sum(sum(share) FILTER (is_followed)) OVER (PARTITION BY question) AS all_followed,
           sum(share) FILTER (is_followed) / all_followed AS followed
    FROM kinds SEMI JOIN overlapped USING (question)
    GROUP BY question, kind
), certainties AS (
    SELECT question, kind,
           (coalesce(own_us, 0) + coalesce(followed * waits_us, 0) - overlap_us) / (share * greatest(idle_us, 1)) AS certain
    FROM laid
    JOIN overlapped USING (question)
    LEFT JOIN spent USING (question, kind)
    LEFT JOIN (SELECT question, own_us AS waits_us FROM spent WHERE kind IS NULL) USING (question)
    WHERE kind NOT IN ('no_demand', 'batching')
)
SELECT question, cause, resource, operation, path, share, certain < 0.8 AS is_overlapped,
       least(confidence, CASE WHEN certain < 0.8 THEN 'low' WHEN certain < 0.9 THEN 'medium' END::rules.confidence) AS confidence
FROM kinds LEFT JOIN certainties USING (question, kind);
