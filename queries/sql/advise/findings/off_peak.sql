-- One row per off-peak window: those of workloads, then those of nodes.
SELECT coalesce(services.cluster, nodes.cluster) AS cluster, host, namespace, workload, kind, controller, replicas,
       cold_start_s AS cold_start_seconds, days,
       first_quarter * 15 AS start_minute, len(quarters) * 15 AS minutes,
       printf('%02d:%02d', start_minute // 60, start_minute % 60) AS "from",
       printf('%02d:%02d', ((start_minute + minutes - 1) % 1440 + 1) // 60, (start_minute + minutes) % 60) AS "to",
       observed_days, quiet_days, busy_quarters
FROM advice.windows LEFT JOIN advice.services USING (service) LEFT JOIN advice.nodes USING (node)
ORDER BY service NULLS LAST, node, days, start_minute
