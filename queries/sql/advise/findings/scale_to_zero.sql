-- One row per workload that is worth scaling to zero at the chosen cool-down.
SELECT cluster, namespace, workload, kind, controller, replicas, confidence, last_work_s IS NOT NULL AS has_worked,
       freed_seconds / 3600 AS gpu_hours_freed, node_seconds / 3600 AS node_gpu_hours,
       advice.known(money, node_seconds, unpriced_seconds) AS money_saved, unpriced_seconds / 3600 AS unpriced_hours, needs_others,
       empties_a_node, cold_starts, cold_start_s AS cold_start_seconds, cold_start_source, measured_runs
FROM advice.service_savings JOIN advice.services USING (service)
WHERE cool_down_s = (SELECT chosen_s FROM advice.options)
ORDER BY money DESC, freed_seconds DESC, service
