-- The events, marks, and starts and ends of runs on the episode's hosts: the gravest, then the nearest to its start.
WITH told AS (
    SELECT ts, host, gpu_uuid, kind, detail, count, coalesce(is_fatal, false) OR kind IN ('gpu_lost', 'oom_kill') AS is_grave FROM events
    UNION ALL BY NAME
    SELECT started_at AS ts, host, 'run_started' AS kind, run || coalesce(' of ' || nullif(workload, run), '') AS detail FROM runs
    UNION ALL BY NAME
    SELECT ended_at AS ts, host, 'run_ended' AS kind, run || coalesce(' with exit code ' || exit_code, '') AS detail FROM runs
    UNION ALL BY NAME
    SELECT DISTINCT make_timestamptz(processes.end_us) AS ts, host, gpu_uuid, 'process_ended' AS kind, true AS is_grave,
           concat_ws(' ', name, '(pid ' || pid || ')') || ' held it, and ended while its run went on' AS detail
    FROM rules.holds JOIN rules.processes USING (recording_id, process) JOIN rules.coverage USING (recording_id, gpu_uuid)
    WHERE processes.end_us < run_end_us - 2000000 AND list_contains(string_split($gpus, ','), gpu_uuid)
), near AS (
    FROM told WHERE ts BETWEEN $start::TIMESTAMPTZ - INTERVAL 10 MINUTES AND $end::TIMESTAMPTZ + INTERVAL 1 MINUTE
    UNION ALL BY NAME
    SELECT started_at AS ts, host, 'mark' AS kind, mark || coalesce(' in ' || workload, '') AS detail
    FROM marks
    WHERE started_at < $end::TIMESTAMPTZ AND (is_open OR ended_at >= $start::TIMESTAMPTZ - INTERVAL 10 MINUTES)
), folded AS (
    SELECT host, gpu_uuid, kind, detail, sum(coalesce(count, 1))::BIGINT AS count, count(if(is_grave, 1, NULL)) > 0 AS has_grave,
           min(away_us) AS least_us, arg_min(epoch_us(ts), (away_us, ts)) AS at_us
    FROM (SELECT *, abs(epoch_us(ts) - epoch_us($start::TIMESTAMPTZ)) AS away_us FROM near)
    WHERE host IN (SELECT host FROM rules.coverage WHERE list_contains(string_split($gpus, ','), gpu_uuid))
    GROUP BY host, gpu_uuid, kind, detail
    ORDER BY has_grave DESC, least_us, host, kind, detail, gpu_uuid
    LIMIT 12
)
SELECT at_us, host, gpu_uuid, gpu_index, kind, detail, count
FROM folded LEFT JOIN (SELECT gpu_uuid, max(gpu_index) AS gpu_index FROM rules.coverage GROUP BY gpu_uuid) USING (gpu_uuid)
ORDER BY at_us, host, kind, detail, gpu_uuid
