-- One row per workload (`service`) or `node`, local date and quarter of an hour that is known to have been quiet or not.
--
-- A node is quiet while all its GPUs are free, or held by workloads in a lull. Lulls count from five minutes.
CREATE TABLE advice.slots AS
WITH lulls AS (
    FROM advice.lulls WHERE end_s - start_s >= 300
), held AS (
    FROM advice.spans WHERE kind = 'held'
), resting AS (
    SELECT service, node, greatest(held.start_s, lulls.start_s) AS start_s, least(held.end_s, lulls.end_s) AS end_s
    FROM held JOIN lulls USING (service, gang)
    WHERE held.start_s < lulls.end_s AND held.end_s > lulls.start_s
), unseen AS (
    SELECT service, node, start_s, end_s FROM advice.stretches WHERE activity = 'unobserved'
), intervals AS (
    SELECT service, NULL::BIGINT AS node, start_s, end_s, 1 AS seen, 0 AS active, 0 AS blind FROM lulls
    UNION ALL SELECT NULL, node, start_s, end_s, 1, 0, 0 FROM advice.node_rates
    UNION ALL SELECT unnest([service, NULL]), unnest([NULL, node]), start_s, end_s, 0, 1, 0 FROM held
    UNION ALL SELECT unnest([service, NULL]), unnest([NULL, node]), start_s, end_s, 0, -1, 0 FROM resting
    UNION ALL SELECT unnest([service, NULL]), unnest([NULL, node]), start_s, end_s, 0, -1, 1 FROM unseen
), slots AS (
    SELECT service, node, slot, sum(active * seconds) > 0 AS is_active, sum(seen * seconds) >= 900 AND sum(blind) = 0 AS is_seen
    FROM (
        SELECT *, advice.overlap_s(start_s, end_s, slot * 900, slot * 900 + 900) AS seconds
        FROM (SELECT *, unnest(range(start_s // 900, (end_s + 899) // 900)) AS slot FROM intervals WHERE coalesce(service, node) IS NOT NULL)
    )
    GROUP BY ALL
)
-- When clocks go back, a quarter comes twice.
SELECT service, node, local::DATE AS date, hour(local) * 4 + minute(local) // 15 AS quarter, NOT bool_or(is_active) AS is_quiet
FROM (SELECT *, make_timestamptz(slot * 900000000)::TIMESTAMP AS local FROM slots WHERE is_active OR is_seen)
GROUP BY ALL;
