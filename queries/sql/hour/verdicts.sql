-- `answers`, with less confidence in each cause that overlap with the GPU's work could account for.
--
-- For some time the GPU worked while the feeder was not waiting for it, and nothing says which of the
-- feeder's time that hid. A cause is certain as far as it would remain if it had all been that cause's.
CREATE OR REPLACE TABLE rules.verdicts AS
WITH kinds AS MATERIALIZED (
    SELECT *, rules.kind_of(cause) AS kind, len(path) > 1 OR cause = 'peer_wait' AS is_followed FROM rules.answers
), spent AS MATERIALIZED (
    SELECT question, rules.kind_of(cause) AS kind, sum(duration_us) AS own_us
    FROM rules.delays
    WHERE NOT is_waiting_for_gpu
    GROUP BY ALL
), laid AS (
    SELECT question, kind, sum(share) AS share,
           sum(sum(share) FILTER (is_followed)) OVER (PARTITION BY question) AS all_followed,
           sum(share) FILTER (is_followed) / all_followed AS followed
    FROM kinds
    GROUP BY question, kind
), certainties AS (
    SELECT question, kind,
           (coalesce(own_us, 0) + coalesce(followed * waits_us, 0) - overlap_us) / (share * greatest(idle_us, 1)) AS certain
    FROM laid
    JOIN rules.busy_time USING (question)
    LEFT JOIN spent USING (question, kind)
    LEFT JOIN (SELECT question, own_us AS waits_us FROM spent WHERE kind IS NULL) USING (question)
    WHERE overlap_us > 0 AND NOT is_ordered AND kind <> 'no_demand'
)
SELECT question, cause, resource, operation, path, share, certain < 0.8 AS is_overlapped,
       least(confidence, CASE WHEN certain < 0.8 THEN 'low' WHEN certain < 0.9 THEN 'medium' END::rules.confidence) AS confidence
FROM kinds LEFT JOIN certainties USING (question, kind);
