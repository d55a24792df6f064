-- One row per cool-down and workload that is worth scaling to zero. A node's money goes to the workloads that
-- must leave it, by what each held while it could be gone.
CREATE TABLE advice.service_savings AS
WITH own AS (
    SELECT cool_down_s, service, sum(share * (end_s - start_s - coalesce(restart_s, 0))) AS freed_seconds,
           count(DISTINCT lull) FILTER (is_woken) AS cold_starts,
           CASE WHEN weighted_avg(low_share, end_s - start_s) >= 0.2 THEN 'low'
                WHEN weighted_avg(high_share, end_s - start_s) >= 0.8 THEN 'high' ELSE 'medium' END AS confidence
    FROM advice.freed
    GROUP BY ALL
), weights AS (
    SELECT cool_down_s, node, service, sum(share * advice.overlap_s(freed.start_s, freed.end_s, gone.start_s, gone.end_s)) AS weight
    FROM advice.freed JOIN (FROM advice.vacancies WHERE is_scaled) AS gone USING (cool_down_s, node)
    WHERE freed.start_s < gone.end_s AND freed.end_s > gone.start_s
    GROUP BY ALL
), parts AS (
    SELECT *, weight / sum(weight) OVER together AS part, count(*) OVER together > 1 AS needs_others,
           bool_or(confidence = 'low') OVER together AS is_doubtful
    FROM weights JOIN own USING (cool_down_s, service) JOIN advice.node_savings USING (cool_down_s, node)
    WHERE all_seconds > empty_seconds
    WINDOW together AS (PARTITION BY cool_down_s, node)
)
SELECT own.*, coalesce(sum(part * (all_seconds - empty_seconds)), 0) AS node_seconds,
       coalesce(sum(part * (all_money - empty_money)), 0) AS money,
       coalesce(sum(part * (all_unpriced - empty_unpriced)), 0) AS unpriced_seconds,
       coalesce(sum(part * (all_money - empty_money)) FILTER (is_doubtful), 0) AS doubtful_money,
       coalesce(bool_or(needs_others), false) AS needs_others, bool_or(empties_a_node IS NOT NULL) AS empties_a_node
FROM own
LEFT JOIN parts USING (cool_down_s, service)
LEFT JOIN (SELECT DISTINCT cool_down_s, service, true AS empties_a_node FROM weights) USING (cool_down_s, service)
GROUP BY ALL;

-- Money is unknown, not 0, where none of the time behind it has a price.
CREATE MACRO advice.known(money, gpu_seconds, unpriced_seconds) AS
    if(NOT EXISTS (FROM advice.totals_by_owner WHERE cost IS NOT NULL) OR (gpu_seconds > 0 AND unpriced_seconds > gpu_seconds - 1e-3), NULL, money);
