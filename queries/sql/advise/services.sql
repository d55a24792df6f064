-- One row per workload, with what a cold start of it takes.
CREATE TABLE advice.services AS
WITH measured AS (
    -- The slower of two middle values.
    SELECT service, -quantile_disc(-took_s, 0.5) FILTER (NOT is_imported) AS measured_s,
           count(took_s) FILTER (NOT is_imported) AS measured_runs, max(last_work_s) AS last_work_s
    FROM advice.starts
    GROUP BY service
), replicas AS (
    SELECT service, max(present) AS replicas
    FROM (
        SELECT service, sum(step) OVER (PARTITION BY service ORDER BY at_s) AS present
        FROM (SELECT service, unnest([min(start_s), max(end_s)]) AS at_s, unnest([1, -1]) AS step
              FROM advice.stretches WHERE run IS NOT NULL GROUP BY service, node, run)
    )
    GROUP BY service
), held AS (
    SELECT service, sum(share * (end_s - start_s)) AS held_seconds FROM advice.stretches GROUP BY service
)
SELECT service, cluster, namespace, workload, kind, controller, replicas::BIGINT AS replicas, held_seconds, last_work_s,
       measured_s, coalesce(measured_runs, 0) AS measured_runs,
       CASE WHEN is_cold_start_given THEN 'given' WHEN measured_s IS NOT NULL THEN 'measured' ELSE 'default' END AS cold_start_source,
       if(cold_start_source = 'measured', measured_s, options.cold_start_s) AS cold_start_s
FROM (SELECT service, cluster, namespace, workload, max(kind) AS kind, max(controller) AS controller FROM advice.runs GROUP BY ALL)
JOIN held USING (service)
JOIN replicas USING (service)
LEFT JOIN measured USING (service)
CROSS JOIN advice.options;
