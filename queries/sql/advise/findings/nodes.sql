-- One row per node that could be gone for a time at the chosen cool-down. The figures are those of the time in
-- which it was empty already.
SELECT cluster, host, node_pool, is_kubernetes, gpus, empty_seconds / 3600 AS gpu_hours_freed,
       advice.known(empty_money, empty_seconds, empty_unpriced) AS money_saved, empty_unpriced / 3600 AS unpriced_hours,
       if(empty_seconds > 0, empty_restarts, 0) AS node_starts, all_seconds > empty_seconds AS is_emptied_by_scaling
FROM advice.node_savings JOIN advice.nodes USING (node)
WHERE cool_down_s = (SELECT chosen_s FROM advice.options) AND all_seconds > 0
ORDER BY empty_money DESC, empty_seconds DESC, node
