-- One row per cool-down, node and unbroken time in which the whole node could be gone: as things were, and
-- (`is_scaled`) if workloads scaled to zero. Its figures are net of starting the node and its workloads again.
CREATE TABLE advice.vacancies AS
WITH cases AS (
    FROM advice.cool_downs, (VALUES (false), (true)) AS scaling (is_scaled)
), held AS (
    FROM advice.spans WHERE kind = 'held'
), intervals AS (
    SELECT cases.*, node, start_s, end_s, 1 AS recorded, 0 AS needed FROM advice.node_rates, cases
    UNION ALL
    SELECT cases.*, node, start_s, end_s, 0, 1 FROM held, cases
    UNION ALL
    SELECT cool_down_s, true, node, start_s, end_s, 0, -1 FROM advice.freed
    UNION ALL
    -- The cool-down runs when an owner leaves, unless it was scaled away already...
    SELECT cases.*, node, end_s, end_s + cool_down_s, 0, 1
    FROM held CROSS JOIN cases
    ANTI JOIN (SELECT *, true AS is_scaled FROM advice.freed) USING (cool_down_s, is_scaled, node, device, owner, end_s)
    UNION ALL
    -- ...and when the evidence begins.
    SELECT cases.*, node, start_s, start_s + cool_down_s, 0, 1
    FROM (FROM advice.node_rates ANTI JOIN (SELECT node, end_s AS start_s FROM advice.node_rates) USING (node, start_s)), cases
), levels AS (
    SELECT cool_down_s, is_scaled, node, at_s, sum(sum(step * recorded)) OVER in_order > 0 AS is_recorded,
           sum(sum(step * recorded)) OVER in_order > 0 AND sum(sum(step * needed)) OVER in_order = 0 AS is_vacant
    FROM (SELECT *, unnest([start_s, end_s]) AS at_s, unnest([1, -1]) AS step FROM intervals)
    GROUP BY cool_down_s, is_scaled, node, at_s
    WINDOW in_order AS (PARTITION BY cool_down_s, is_scaled, node ORDER BY at_s)
), vacancies AS (
    SELECT cool_down_s, is_scaled, node, at_s AS start_s, lead(at_s) OVER in_order AS end_s,
           lead(is_recorded) OVER in_order AS is_interrupted
    FROM (FROM levels QUALIFY is_vacant <> lag(is_vacant, 1, false) OVER (PARTITION BY cool_down_s, is_scaled, node ORDER BY at_s))
    WINDOW in_order AS (PARTITION BY cool_down_s, is_scaled, node ORDER BY at_s)
    QUALIFY is_vacant
), restarts AS (
    SELECT vacancies.*,
           restart_s IS NOT NULL OR (is_interrupted AND end_s < coalesce(last_needed_s, 0)) AS is_restarted,
           if(is_restarted, node_start_s + coalesce(restart_s, 0), 0) AS lost_s
    FROM vacancies
    LEFT JOIN (
        SELECT cool_down_s, true AS is_scaled, node, end_s, max(restart_s) AS restart_s FROM advice.freed GROUP BY ALL
    ) USING (cool_down_s, is_scaled, node, end_s)
    LEFT JOIN (SELECT node, max(end_s) AS last_needed_s FROM held WHERE owner <> 'unknown' AND owner <> 'nobody' GROUP BY node) USING (node)
    CROSS JOIN advice.options
)
SELECT cool_down_s, is_scaled, node, start_s, end_s, is_restarted,
       sum(seconds * gpus) AS gpu_seconds, sum(seconds * cost_per_second) AS money, sum(seconds * unpriced_gpus) AS unpriced_seconds
FROM (
    SELECT restarts.*, gpus, cost_per_second, unpriced_gpus,
           advice.overlap_s(restarts.start_s, restarts.end_s, rates.start_s, rates.end_s)
               - if(rates.end_s >= restarts.end_s, lost_s, 0) AS seconds
    FROM restarts
    JOIN advice.node_rates AS rates ON rates.node = restarts.node AND rates.start_s < restarts.end_s AND rates.end_s > restarts.start_s
)
GROUP BY ALL;
