-- `reservations` second by second, with each owner's share of the busy time on the used basis.
--
-- That is its own work by NVML's figures, and its part of a pool: the work of an MPS server, or of a
-- holder that could be anyone's. Parts of the pool, and of a second with no figures, are assumed.
CREATE OR REPLACE TABLE rules.owners AS
WITH reservations AS NOT MATERIALIZED (
    SELECT reservations.* REPLACE (unnest(range(second, end_second)) AS second), second AS turn
    FROM rules.reservations JOIN rules.turns USING (gpu_uuid, second)
), candidates AS (
    -- Who can have worked: the holders, or every claimant if one of those could be anyone's.
    SELECT recording_id, device, second, owner, share, share_method, memory_bytes, is_mps_client,
           bool_or(is_in_doubt AND was_given AND NOT is_holding) OVER sharers AS is_unmatched,
           if(is_unmatched, was_given, is_holding OR NOT bool_or(is_holding) OVER sharers) AS may_work,
           is_mps_client OR bool_or(is_mps_server) OVER sharers AS is_under_mps
    FROM reservations
    WHERE NOT is_alone
    WINDOW sharers AS (PARTITION BY recording_id, device, second)
), assumed AS (
    -- They use it as they reserved it, unless one of them reserved none.
    SELECT candidates.*, coalesce(work, 0) AS own_work, count(*) OVER sharers = 1 AND NOT is_unmatched AS is_only_holder,
           CASE WHEN min(share) OVER sharers > 0 THEN share_method
                WHEN min(memory_bytes) OVER sharers > 0 THEN 'memory' ELSE 'equal' END AS assumed_method,
           CASE WHEN min(share) OVER sharers > 0 THEN share WHEN assumed_method = 'memory' THEN memory_bytes ELSE 1 END AS weight,
           if(is_unmatched OR is_mps_client OR NOT bool_or(is_mps_client) OVER sharers, weight, 0) AS pool_weight
    FROM candidates LEFT JOIN rules.process_work USING (recording_id, device, second, owner)
    WHERE may_work
    WINDOW sharers AS (PARTITION BY recording_id, device, second)
), credited AS (
    SELECT assumed.*, all_work IS NOT NULL AS has_figures,
           coalesce(if(is_unmatched, all_work - sum(own_work) OVER sharers, served_work), 0)
               * pool_weight / sum(pool_weight) OVER sharers AS pooled_work
    FROM assumed LEFT JOIN (
        SELECT recording_id, device, second, sum(work) AS all_work, sum(work) FILTER (owner IS NULL) AS served_work
        FROM rules.process_work GROUP BY ALL
    ) USING (recording_id, device, second)
    WINDOW sharers AS (PARTITION BY recording_id, device, second)
), smoothed AS (
    -- Figures for processes and for the card are not of the same moments, so a second with none takes its neighbours'.
    SELECT *, if(has_figures, own_work + pooled_work, sum(own_work + pooled_work) OVER around) AS work,
           if(has_figures, pooled_work, sum(pooled_work) OVER around) > 0 AS has_pooled_work
    FROM credited
    WINDOW around AS (PARTITION BY recording_id, device, owner ORDER BY second RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING)
), used AS (
    SELECT recording_id, device, second, owner, sum(work) OVER sharers > 0 AS is_measured,
           if(is_measured, work / sum(work) OVER sharers, weight / sum(weight) OVER sharers) AS used_share,
           CASE WHEN has_pooled_work AND NOT is_unmatched THEN 'mps_assumed'
                WHEN NOT has_pooled_work AND (is_measured OR is_only_holder) THEN 'used'
                WHEN is_under_mps THEN 'mps_assumed'
                ELSE assumed_method END AS used_method
    FROM smoothed
    WINDOW sharers AS (PARTITION BY recording_id, device, second)
)
SELECT reservations.* EXCLUDE (memory_bytes, is_mps_client, is_alone),
       coalesce(used_share, if(is_alone, 1, 0)) AS used_share,
       coalesce(used_method, if(is_alone, 'exclusive', 'used')) AS used_method
FROM reservations LEFT JOIN used USING (recording_id, device, second, owner);
