-- One row per GPU, second and traced owner with idle time: the thread whose delay must be explained.
--
-- It is the feeder of the run's holder; of several holders, the one that does the most work. Where
-- that thread is not alive, the holder's main thread stands in, and then the run's first thread.
CREATE OR REPLACE TABLE rules.questions AS
WITH candidates AS (
    SELECT recording_id, gpu_uuid, owner, work, score, start_us AS hold_start_us, end_us AS hold_end_us,
           unnest([thread, process]) AS thread, unnest([1, 2]) AS preference
    FROM rules.holds JOIN rules.feeders USING (recording_id, process)
    UNION ALL
    SELECT DISTINCT recording_id, gpu_uuid, owner, 0, 0, 0, 0, roots.process, 3
    FROM rules.holds JOIN rules.processes AS roots USING (recording_id, run)
    WHERE roots.traced AND roots.parent IS NULL
), alive AS (
    SELECT *, unnest(rules.seconds_of(
        greatest(start_us, rules.hour_start_us()), least(end_us, rules.hour_end_us())
    )) AS second
    FROM candidates JOIN rules.threads USING (recording_id, thread)
), chosen AS (
    SELECT recording_id, gpu_uuid, second, owner, thread AS feeder, busy_us
    FROM rules.gpu_time
    JOIN rules.owners USING (recording_id, gpu_uuid, second)
    JOIN alive USING (recording_id, gpu_uuid, second, owner)
    WHERE observed_us > busy_us
    QUALIFY row_number() OVER (
        PARTITION BY recording_id, gpu_uuid, second, owner
        ORDER BY least(rules.part_in(second, start_us, end_us), covered_us // 2) DESC,
                 rules.part_in(second, hold_start_us, hold_end_us) > 0 DESC,
                 work DESC, score DESC, preference, thread
    ) = 1
)
SELECT row_number() OVER () AS question, * FROM chosen;
