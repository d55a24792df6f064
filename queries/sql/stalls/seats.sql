-- One row per GPU and run that held it or was given it. A GPU that never had a run has one row without.
-- `jobs` names what it may share with other ranks, each with how sure that tie is:
--   3: the same run, or the same Slurm job.
--   2: pods of one controller, of a kind that does not keep replicas.
--   1: a guess, from a connection, a name or, with no runs to go by, the host.
CREATE VIEW rules.seats AS
WITH taken AS MATERIALIZED (
    SELECT recording_id, gpu_uuid, run, workload, least(run_start_us, start_us) AS start_us, end_us, true AS is_held
    FROM rules.holds WHERE run IS NOT NULL
    UNION ALL
    SELECT recording_id, gpu_uuid, run, workload, start_us, end_us, false FROM rules.allocations
), seats AS (
    SELECT cluster, host, gpu_uuid, run, max(gpu_index) AS gpu_index, max(seated.workload) AS workload,
           max(kind) AS kind, any_value(labels) AS labels, bool_or(source = 'import') AS is_imported, bool_or(is_held) AS is_held,
           min(greatest(seated.start_us, coverage.start_us)) AS start_us, max(seated.end_us) AS end_us,
           min(coalesce(epoch_us(started_at), seated.start_us)) AS started_us
    FROM (
        FROM taken
        UNION ALL BY NAME
        SELECT recording_id, gpu_uuid, start_us, end_us FROM rules.coverage ANTI JOIN taken USING (recording_id, gpu_uuid)
    ) AS seated
    JOIN rules.coverage USING (recording_id, gpu_uuid)
    LEFT JOIN rules.runs USING (recording_id, run)
    GROUP BY cluster, host, gpu_uuid, run
), listening AS MATERIALIZED (
    SELECT run, list(DISTINCT resource) AS ports
    FROM evidence.socket_spans JOIN rules.threads USING (recording_id, thread) SEMI JOIN taken USING (run)
    WHERE kind = 'listen'
    GROUP BY run
), calling AS (
    -- Hosts' addresses are not recorded, so a rank's peer is known only by its port.
    SELECT run, list(DISTINCT port) AS calls
    FROM (
        SELECT DISTINCT recording_id, thread, 'port ' || regexp_extract(resource, '\d+$') AS port
        FROM (
            SELECT recording_id, thread, state, resource FROM evidence.thread_sums
            UNION ALL
            SELECT recording_id, thread, state, resource FROM evidence.thread_spans
        )
        WHERE state = 'outbound_socket'
    )
    JOIN rules.threads USING (recording_id, thread)
    WHERE port IN (SELECT unnest(ports) FROM listening)
    GROUP BY run
), described AS (
    SELECT *, labels['controller'] AS controller,
           coalesce(run IN (SELECT run FROM rules.model_servers UNION SELECT run FROM rules.server_gpus), false)
               OR coalesce(controller IN (
                   'Deployment', 'ReplicaSet', 'ReplicationController', 'Rollout', 'DaemonSet', 'InferenceService', 'KnativeService'
               ), false) AS is_replica,
           coalesce(labels['job_id'], if(run LIKE 'slurm-%', run[7:], NULL)) AS job_id,
           concat_ws('/', labels['namespace'], workload) AS name
    FROM seats LEFT JOIN listening USING (run) LEFT JOIN calling USING (run)
)
SELECT cluster, host, gpu_uuid, gpu_index, run, workload, is_imported, is_held, start_us, end_us, started_us, job_id, labels, ports, calls,
       [tie FOR tie IN [
           {'job': 'run ' || host || '/' || run, 'sureness': 3},
           {'job': 'slurm ' || job_id, 'sureness': 3},
           {'job': if(controller <> 'StatefulSet' AND (NOT is_replica OR controller = 'LeaderWorkerSet'), 'pods ' || name, NULL), 'sureness': 2},
           {'job': if(run IS NULL, 'host ' || host, if(is_replica, NULL, 'name ' || name)), 'sureness': 1}
       ] IF tie.job IS NOT NULL] || [{'job': port, 'sureness': 1} FOR port IN if(is_replica, [], list_concat(ports, calls))] AS jobs
FROM described;
