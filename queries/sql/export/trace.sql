-- One row per slice, moment and change of a counter, in the order of their tracks and then of time.
--
-- A step is a second or a minute. The order of the causes within one is not known, so a GPU's slice is named for the
-- one that leads in each of its steps, and its details have the GPU-seconds of all.
WITH settings AS (
    SELECT getvariable('whyidle_export_step_us')::BIGINT AS step_us
), cards AS MATERIALIZED (
    SELECT cluster, host, gpu_uuid,
           concat_ws(' ', 'GPU', max(gpu_index), '(' || concat_ws(', ', max(gpu_model), gpu_uuid) || ')') AS owner,
           coalesce(max(gpu_index), 0) AS place
    FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid)
    GROUP BY cluster, host, gpu_uuid
), shares AS MATERIALIZED (
    SELECT cluster, host, gpu_uuid, epoch_us(ts) AS at_us, state, cause, resource, workload, run,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds
    FROM query_table(getvariable('whyidle_export_view'))
    GROUP BY ALL
), leaders AS (
    SELECT cluster, host, gpu_uuid, at_us, cause || coalesce(': ' || resource, '') AS name, workload, run
    FROM (SELECT *, sum(gpu_seconds) OVER (PARTITION BY host, gpu_uuid, at_us, cause) AS of_cause FROM shares)
    QUALIFY row_number() OVER (
        PARTITION BY cluster, host, gpu_uuid, at_us ORDER BY round(of_cause, 9) DESC, cause, gpu_seconds DESC, resource, run
    ) = 1
), steps AS (
    SELECT *, at_us - step_us * row_number() OVER (PARTITION BY cluster, host, gpu_uuid, name, workload, run ORDER BY at_us) AS stretch
    FROM leaders, settings
), parts AS (
    SELECT cluster, host, gpu_uuid, name, steps.workload, steps.run, stretch, cause,
           min(at_us) AS start_us, max(at_us + step_us) AS end_us,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(unpriced_seconds) AS unpriced_seconds
    FROM steps JOIN shares USING (cluster, host, gpu_uuid, at_us)
    GROUP BY ALL
), causes AS (
    SELECT cluster, host, gpu_uuid, 'cause' AS track, min(start_us) AS start_us, max(end_us) AS end_us, name,
           json_merge_patch(
               json_group_object('gpu_seconds_' || cause, round(gpu_seconds, 6)),
               json_object('workload', workload, 'run', run, 'cost', sum(cost), 'unpriced_seconds', nullif(sum(unpriced_seconds), 0))
           ) AS details
    FROM parts
    GROUP BY cluster, host, gpu_uuid, name, workload, run, stretch
), readings AS (
    SELECT cluster, host, gpu_uuid, 'utilization (%)' AS track, at_us AS start_us,
           round(100 * sum(if(state = 'busy', gpu_seconds, 0)) / sum(gpu_seconds), 1) AS value
    FROM shares
    WHERE state <> 'unobserved'
    GROUP BY ALL
    UNION ALL
    SELECT cluster, host, gpu_uuid, unnest(['memory (MiB)', 'power (W)', 'temperature (C)']), at_us, unnest(figures)
    FROM (
        SELECT cluster, host, gpu_uuid, epoch_us(ts) // step_us * step_us AS at_us,
               [round(avg(memory_used_bytes) / 1048576), round(avg(power_watts), 1), round(avg(temperature_c), 1)] AS figures
        FROM main.gpu_metrics, settings
        GROUP BY cluster, host, gpu_uuid, at_us
    )
    SEMI JOIN shares USING (gpu_uuid, at_us)
), counters AS (
    FROM readings
    WHERE isfinite(value)
    QUALIFY value IS DISTINCT FROM lag(value) OVER (PARTITION BY cluster, host, gpu_uuid, track ORDER BY start_us)
), bounds AS (
    SELECT min(at_us) AS first_us, max(at_us + step_us) AS last_us FROM shares, settings
), of_runs AS (
    SELECT cluster, host, workload, run, 'phase' AS track, epoch_us(started_at) AS start_us, epoch_us(ended_at) AS end_us, stage AS name,
           json_object('phase', phase, 'cause', cause, 'resource', resource, 'gpu_seconds', gpu_seconds, 'cost', cost) AS details
    FROM main.phases
    UNION ALL
    SELECT cluster, host, workload, run, 'marks', epoch_us(started_at),
           if(is_moment, NULL, epoch_us(started_at) + round(seconds * 1e6)::BIGINT), mark, json_object('pid', pid, 'source', source)
    FROM main.marks
), happenings AS (
    SELECT cluster, host, gpu_uuid, 'events' AS track, epoch_us(ts) AS start_us, kind || coalesce(' ' || xid, '') AS name,
           json_object('detail', detail, 'count', count, 'workload', workload, 'run', run) AS details
    FROM main.events
), stalls AS (
    SELECT cluster, host, gpu_uuid, 'suspected stall' AS track, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us,
           'waits for ' || rules.gpu_name(late_host, late_gpu_index, late_gpu_uuid) AS name,
           json_object('late_cause', late_cause, 'late_resource', late_resource, 'confidence', confidence, 'cost', cost) AS details
    FROM main.suspected_stalls
)
SELECT host || coalesce(' (' || nullif(cluster, 'default') || ')', '') AS machine, owner, track, start_us, end_us, name, value,
       details::VARCHAR AS details
FROM (
    FROM (FROM causes UNION ALL BY NAME FROM counters UNION ALL BY NAME FROM happenings UNION ALL BY NAME FROM stalls)
    LEFT JOIN cards USING (cluster, host, gpu_uuid)
    UNION ALL BY NAME
    SELECT * REPLACE (greatest(start_us, first_us) AS start_us, if(end_us IS NULL, NULL, least(end_us, last_us)) AS end_us),
           coalesce(nullif(workload, run) || ', ', '') || 'run ' || run AS owner
    FROM of_runs, bounds
    WHERE start_us < last_us AND coalesce(end_us, start_us) >= first_us
)
WHERE start_us IS NOT NULL
ORDER BY cluster, host, place NULLS LAST, owner NULLS LAST, track <> 'cause', track DESC, start_us, end_us DESC
