-- One row per node and unbroken time in which all of its GPUs are recorded, at one cost a second.
-- Reserved capacity is paid for whether it runs or not, so stopping it saves nothing.
CREATE TABLE advice.node_rates AS
WITH even AS (
    SELECT cluster, host, second, end_second, sum(gpu_seconds * portion) / (end_second - second) AS recorded,
           coalesce(sum(if(lower(capacity_type) = 'reserved', 0, cost * portion)), 0) / (end_second - second) AS cost,
           sum(if(cost IS NULL, gpu_seconds * portion, 0)) / (end_second - second) AS unpriced
    FROM rules.coarsely('rules.priced_blocks')
    GROUP BY cluster, host, second, end_second
), steps AS (
    -- As integers, so that what an interval adds at its start is exactly what it takes away at its end.
    SELECT cluster, host, at_s, sum((step * COLUMNS(['recorded', 'cost', 'unpriced']) * 1e18)::HUGEINT)
    FROM (SELECT *, unnest([second, end_second]) AS at_s, unnest([1, -1]) AS step FROM even)
    GROUP BY cluster, host, at_s
), levels AS (
    SELECT cluster, host, at_s AS start_s, lead(at_s) OVER in_order AS end_s, sum(recorded) OVER in_order / 1e18 AS recorded,
           sum(cost) OVER in_order / 1e18 AS cost, sum(unpriced) OVER in_order / 1e18 AS unpriced
    FROM steps
    WINDOW in_order AS (PARTITION BY cluster, host ORDER BY at_s)
), whole AS (
    SELECT node, gpus, start_s, end_s, round(cost, 11) AS rate, round(unpriced, 6) AS unpriced_gpus, cost
    FROM levels JOIN advice.nodes USING (cluster, host)
    WHERE recorded > gpus - 1e-6
)
SELECT node, gpus, unpriced_gpus, weighted_avg(cost, end_s - start_s) AS cost_per_second, min(start_s) AS start_s, max(end_s) AS end_s
FROM (SELECT *, end_s - sum(end_s - start_s) OVER (PARTITION BY node, rate, unpriced_gpus ORDER BY start_s) AS piece FROM whole)
GROUP BY node, gpus, rate, unpriced_gpus, piece;
