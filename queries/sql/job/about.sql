-- One row: what the run is, and how far it has come. It has ended when it has on every host.
WITH seen AS (
    SELECT recording_id, workload, namespace, user_name, epoch_us(started_at) AS start_us, epoch_us(ended_at) AS end_us, exit_code
    FROM rules.runs
    WHERE run = getvariable('whyidle_job')
    UNION ALL BY NAME
    -- A holder outside any run is known only while it holds a GPU.
    SELECT recording_id, workload, min(start_us) AS start_us, max(end_us) AS held_us
    FROM rules.holds ANTI JOIN (SELECT run FROM rules.runs) USING (run)
    WHERE run = getvariable('whyidle_job')
    GROUP BY ALL
), places AS (
    SELECT cluster, host, max(workload) AS workload, max(namespace) AS namespace, max(user_name) AS user_name,
           min(start_us) AS start_us, arg_max_null(end_us, (recorded_us, end_us IS NOT NULL)) AS end_us,
           arg_max_null(exit_code, (recorded_us, end_us IS NOT NULL)) AS exit_code,
           max(coalesce(end_us, held_us, recorded_us)) AS seen_us
    FROM seen JOIN (SELECT DISTINCT recording_id, cluster, host, end_us AS recorded_us FROM rules.coverage) USING (recording_id)
    GROUP BY cluster, host
)
SELECT getvariable('whyidle_job') AS run, max(workload) AS workload, max(namespace) AS namespace, max(user_name) AS user_name,
       min(cluster) AS cluster, count(*) AS hosts, if(hosts = 1, min(host), NULL) AS host,
       min(start_us) AS start_us, max(seen_us) AS end_us, count(end_us) = count(*) AS has_ended, max(exit_code) AS exit_code,
       coalesce(min(since_us) > min(start_us) OR min(until_us) < max(seen_us), false) AS is_cut
FROM places, rules.scope
