-- One row per recording, device, second and owner whose processes hold the device, or are about to.
--
-- A run also owns the GPU that it goes on to use, from its own start, in the seconds in which it was given
-- it, or in which nobody holds it or was given it. A daemon's runs can last for weeks, so theirs reach
-- back only an hour from each hold.
CREATE OR REPLACE TABLE rules.holders AS
WITH holds AS (
    SELECT * EXCLUDE (process, tracer_id, traced_process, work) FROM rules.holds
), intervals AS (
    SELECT *, true AS is_holding FROM holds
    UNION ALL BY NAME
    SELECT * EXCLUDE (memory_bytes, start_us, end_us, run_start_us, run_end_us), false AS is_holding,
           min(run_start_us) AS start_us,
           -- A program that lets go as it exits has held the GPU to its end.
           if(min(run_end_us) - max(holds.end_us) < 1000000, min(run_end_us), max(holds.end_us)) AS end_us
    FROM holds
    WHERE run_start_us IS NOT NULL AND is_command
    GROUP BY ALL
    UNION ALL BY NAME
    SELECT * EXCLUDE (memory_bytes, start_us, end_us), false AS is_holding,
           greatest(run_start_us, holds.start_us - 3600000000, max(holds.end_us) OVER (
               PARTITION BY recording_id, device, owner ORDER BY holds.start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
           )) AS start_us,
           if(run_end_us - holds.end_us < 1000000, run_end_us, holds.end_us) AS end_us
    FROM holds
    WHERE run_start_us IS NOT NULL AND NOT is_command
), present AS (
    SELECT *, min(start_us) OVER together AS from_us, max(end_us) OVER together AS to_us,
           bool_or(is_command OR owner IS DISTINCT FROM run) OVER together AS has_whole_second
    FROM (
        SELECT *, unnest(rules.seconds_of(
            greatest(start_us, rules.hour_start_us()), least(end_us, rules.hour_end_us())
        )) AS second
        FROM intervals
    )
    LEFT JOIN (SELECT recording_id, device, second, run AS owner, true AS was_given FROM rules.claims)
        USING (recording_id, device, second, owner)
    WINDOW together AS (PARTITION BY recording_id, device, second)
    QUALIFY is_holding = if(was_given, max(is_holding) OVER (PARTITION BY recording_id, device, second, owner),
                            max(is_holding) OVER together)
)
SELECT recording_id, gpu_uuid, device, second, owner, is_holding,
       any_value(run) AS run, any_value(workload) AS workload,
       -- A daemon's run begins and ends inside a second, whose rest is nobody's.
       if(bool_or(has_whole_second), second * 1000000, min(from_us)) AS start_us,
       if(bool_or(has_whole_second), (second + 1) * 1000000, max(to_us)) AS end_us,
       bool_or(traced AND traced_us < (second + 1) * 1000000) AS traced,
       bool_or(is_sampled AND traced_us < (second + 1) * 1000000) AS is_sampled,
       bool_or(traced AND traced_us >= second * 1000000) AS is_traced_later,
       bool_or(is_command) AS is_command, bool_or(is_assumed) AS is_assumed,
       bool_or(is_mps_client) AS is_mps_client, bool_or(is_mps_server) AS is_mps_server,
       coalesce(sum(memory_bytes), 0) AS memory_bytes
FROM present
GROUP BY recording_id, gpu_uuid, device, second, owner, is_holding;
