-- One row per recording and run that held or was given a GPU. The rows of one run and host share a
-- `tenure`, and its times. An import does not show a run's stages.
--
-- Nothing in this folder but `stage_seconds` reads the ledger, so no filter within a day moves a boundary.
CREATE OR REPLACE TABLE rules.tenures AS
WITH stays AS (
    SELECT recording_id, run, min(start_us) FILTER (is_given) AS given_us, min(start_us) FILTER (NOT is_given) AS held_us,
           max(end_us) AS freed_us
    FROM (
        SELECT recording_id, run, start_us, end_us, false AS is_given FROM rules.holds WHERE tracer_id = recording_id
        UNION ALL
        SELECT recording_id, run, start_us, end_us, true FROM rules.allocations
    )
    ANTI JOIN rules.imports USING (recording_id)
    WHERE run IS NOT NULL
    GROUP BY ALL
), described AS (
    SELECT *, dense_rank() OVER (ORDER BY cluster, host, run) AS tenure
    FROM stays
    JOIN (SELECT DISTINCT recording_id, cluster, host, own_start_us, end_us AS recorded_us FROM rules.coverage) USING (recording_id)
    LEFT JOIN (
        SELECT recording_id, run, kind = 'command' AS is_command, epoch_us(started_at) AS began_us, epoch_us(ended_at) AS exited_us
        FROM rules.runs
    ) USING (recording_id, run)
), whole AS (
    SELECT tenure, min(given_us) AS given_us, min(held_us) AS held_us, max(freed_us) AS freed_us, min(began_us) AS began_us,
           min(own_start_us) AS watched_us, max(recorded_us) AS recorded_us, bool_or(is_command) AS is_command,
           arg_max_null(exited_us, recorded_us) AS exited_us
    FROM described
    GROUP BY tenure
)
SELECT recording_id, tenure, cluster, host, run, watched_us, began_us, given_us IS NOT NULL AS was_given,
       -- As in `holders`, a daemon's run reaches back only an hour from its hold.
       CASE WHEN given_us IS NOT NULL THEN least(given_us, held_us)
            WHEN is_command THEN began_us
            ELSE greatest(coalesce(began_us, held_us), held_us - 3600000000) END AS start_us,
       -- One that lets go as it exits has held the GPU to its end.
       greatest(freed_us, if(exited_us - freed_us < 1000000, least(exited_us, recorded_us), NULL)) AS end_us,
       exited_us IS NOT NULL OR freed_us < recorded_us - 3000000 AS has_ended
FROM (SELECT recording_id, tenure, cluster, host, run FROM described) JOIN whole USING (tenure);
