-- One row per recording, device, turn and owner whose processes hold the device, or are about to.
--
-- One that is only about to counts in the seconds in which it was given the device, or in which nobody holds it or was
-- given it.
CREATE OR REPLACE TABLE rules.holders AS
WITH present AS (
    SELECT *, min(start_us) OVER together AS from_us, max(end_us) OVER together AS to_us,
           bool_or(is_command OR owner IS DISTINCT FROM run) OVER together AS has_whole_second
    FROM (SELECT *, unnest(rules.hours_seconds(start_us, end_us)) AS second FROM rules.stays WHERE rules.is_in_hour(start_us, end_us))
    SEMI JOIN rules.turns USING (gpu_uuid, second)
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
