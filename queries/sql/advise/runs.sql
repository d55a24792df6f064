-- One row per node and run that had a GPU. Runs with the same `service` belong to one workload, and those with
-- the same `gang` can only stop together. Two Slurm jobs that are both named `bash` have nothing to do with each other.
CREATE TABLE advice.runs AS
WITH seen AS (
    SELECT node, cluster, run, arg_max(workload, last_second) AS workload
    FROM (
        SELECT recording_id, gpu_uuid, run, workload, max(end_second) AS last_second
        FROM rules.blocks WHERE run IS NOT NULL GROUP BY ALL
    )
    JOIN rules.coverage USING (recording_id, gpu_uuid)
    JOIN advice.nodes USING (cluster, host)
    GROUP BY ALL
), described AS (
    SELECT node, run, kind, namespace, labels['controller'] AS controller, labels['dag_id'] AS dag_id,
           min(epoch(started_at)) OVER (PARTITION BY node, run) AS started_s
    FROM rules.runs
    JOIN (SELECT DISTINCT recording_id, node FROM rules.coverage JOIN advice.nodes USING (cluster, host)) USING (recording_id)
    QUALIFY row_number() OVER (PARTITION BY node, run ORDER BY namespace NULLS LAST, controller NULLS LAST, recording_id DESC) = 1
)
SELECT node, run, dense_rank() OVER (ORDER BY cluster, namespace, coalesce(workload, run)) AS service,
       dense_rank() OVER (ORDER BY cluster, namespace, coalesce(workload, run), if(kind = 'pod', NULL, run)) AS gang,
       cluster, namespace, coalesce(workload, run) AS workload, coalesce(kind, 'process') AS kind, controller, started_s,
       -- Stopping one of these loses its progress.
       coalesce(kind = 'slurm' OR controller LIKE '%Job' OR controller IN ('Workflow', 'TaskRun') OR dag_id IS NOT NULL, false) AS is_batch
FROM seen LEFT JOIN described USING (node, run);
