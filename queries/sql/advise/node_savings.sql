-- One row per cool-down and node: what letting it go saves in all, and the part of that which needs no workload to
-- change (`empty_`). The rest is scale-to-zero's, so no hour is counted twice. Where either would lose, it is not done.
CREATE TABLE advice.node_savings AS
SELECT cool_down_s, node,
       greatest(sum(gpu_seconds) FILTER (NOT is_scaled), 0) AS empty_seconds,
       greatest(sum(money) FILTER (NOT is_scaled AND is_gain), 0) AS empty_money,
       greatest(sum(unpriced_seconds) FILTER (NOT is_scaled AND is_gain), 0) AS empty_unpriced,
       greatest(sum(gpu_seconds) FILTER (is_scaled), empty_seconds) AS all_seconds,
       greatest(sum(money) FILTER (is_scaled), empty_money) AS all_money,
       greatest(sum(unpriced_seconds) FILTER (is_scaled), empty_unpriced) AS all_unpriced,
       count(*) FILTER (is_restarted AND NOT is_scaled) AS empty_restarts
FROM (SELECT *, sum(gpu_seconds) OVER (PARTITION BY cool_down_s, node, is_scaled) > 0 AS is_gain FROM advice.vacancies)
GROUP BY cool_down_s, node;
