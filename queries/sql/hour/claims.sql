-- One row per recording, device, turn and run that the device was given to.
--
-- An allocation is a fact about the card, so it holds in every recording of it. Only the recording
-- that saw it can tell the run's processes from others'. A daemon that saw some needs no other's word:
-- two that overlap may know one pod by two names.
CREATE OR REPLACE TABLE rules.claims AS
WITH given AS (
    SELECT wanted.recording_id, gpu_uuid, device, run, workload, units, is_mps, is_identified,
           allocations.recording_id = wanted.recording_id AS is_witness,
           greatest(allocations.start_us, wanted.start_us, rules.hour_start_us()) AS from_us,
           least(allocations.end_us, wanted.end_us, rules.hour_end_us()) AS to_us
    FROM (FROM rules.allocations SEMI JOIN rules.recorded USING (recording_id, gpu_uuid)) AS allocations
    JOIN rules.recorded AS wanted USING (gpu_uuid)
    WHERE from_us < to_us
)
SELECT recording_id, gpu_uuid, device, second, run, arg_max(workload, (is_witness, workload)) AS workload,
       min(from_us) AS start_us, max(to_us) AS end_us,
       max(units) * rules.part_in(second, min(from_us), max(to_us)) AS request,
       bool_or(is_mps) AS is_mps, bool_or(is_witness) AS is_witness, bool_or(is_witness AND is_identified) AS is_identified
FROM (SELECT *, unnest(rules.seconds_of(from_us, to_us)) AS second FROM given) SEMI JOIN rules.turns USING (gpu_uuid, second)
GROUP BY recording_id, gpu_uuid, device, second, run
QUALIFY bool_or(is_witness) = bool_or(bool_or(is_witness)) OVER (PARTITION BY recording_id, device, second);
