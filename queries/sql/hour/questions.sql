-- One row per device, second, traced owner and thread whose delay must explain that owner's idle time.
-- `recording_id` is the recording that traced the thread; `gpu_recording_id` won the GPU's second.
--
-- The thread is the one that next feeds the GPU for the holder, else the one that last did. Where
-- it is not alive, the holder's main thread stands in, and then the run's first thread. Holders of
-- one run that all work on the GPU share its idle time by their work.
--
-- `seat` numbers each holder on a device, and `post` each feeder of one.
CREATE OR REPLACE TABLE rules.questions AS
WITH seconds AS MATERIALIZED (
    SELECT recording_id, device, turn, owner, is_sampled, covered_us,
           list({second: second, busy_us: busy_us, own_busy_us: busy_us * used_share}) AS series
    FROM rules.gpu_time JOIN rules.owners USING (recording_id, device, second)
    WHERE observed_us > busy_us AND traced AND share > 0
    GROUP BY ALL
), idle AS NOT MATERIALIZED (
    -- The seconds of a turn have the same answer, if they are covered alike.
    SELECT * EXCLUDE (series) RENAME (turn AS second) FROM seconds
), holds AS MATERIALIZED (
    SELECT * EXCLUDE (is_sampled), count(DISTINCT device) FILTER (work > 0) OVER (PARTITION BY recording_id, process) AS gpus
    FROM rules.holds WHERE traced
    QUALIFY is_command OR (start_us < rules.hour_end_us() + 3600000000 AND end_us > rules.hour_start_us() - 3600000000)
), lives AS (
    -- A run can have thousands of holders, one after another. Only a living one can explain a second.
    SELECT recording_id AS tracer_id, process AS traced_process, min(start_us) AS born_us, max(end_us) AS died_us
    FROM rules.threads SEMI JOIN (SELECT tracer_id AS recording_id, traced_process AS process FROM holds) USING (recording_id, process)
    GROUP BY ALL
    HAVING born_us < rules.hour_end_us() AND died_us > rules.hour_start_us()
), holders AS (
    SELECT idle.*, tracer_id, traced_process, max(work) AS work, max(gpus) AS gpus,
           bool_or(rules.part_in(second, start_us, end_us) > 0) AS is_holding
    FROM idle JOIN (FROM holds JOIN lives USING (tracer_id, traced_process)) USING (recording_id, device, owner)
    WHERE rules.part_in(second, born_us, died_us) > 0
    GROUP BY ALL
), candidates AS (
    SELECT holders.*, score,
           unnest([coalesce(next.thread, last.thread), feeders.thread, traced_process]) AS thread,
           unnest([1, 2, 3]) AS preference,
           -- Nothing ties a thread to one GPU of several; and a feeder that left no sign is a guess.
           CASE WHEN gpus > 1 AND cuda_threads > 1 THEN 'low'
                WHEN score = 0 AND NOT only_launches AND threads > 1
                     THEN if(work > 0 AND NOT is_sampled, 'low', 'medium') END AS doubt
    FROM holders
    JOIN rules.feeders ON feeders.recording_id = tracer_id AND feeders.process = traced_process
    ASOF LEFT JOIN rules.shifts AS next
      ON next.recording_id = tracer_id AND next.process = traced_process AND holders.second <= next.second
    ASOF LEFT JOIN rules.shifts AS last
      ON last.recording_id = tracer_id AND last.process = traced_process AND holders.second > last.second
    UNION ALL BY NAME
    SELECT DISTINCT idle.*, tracer_id, process AS traced_process, 0 AS work, 0 AS gpus, false AS is_holding,
           0 AS score, process AS thread, 4 AS preference
    FROM idle JOIN (SELECT DISTINCT recording_id, device, owner, tracer_id FROM holds) USING (recording_id, device, owner)
    JOIN rules.processes AS roots ON roots.recording_id = tracer_id AND roots.run = owner
    WHERE roots.traced AND roots.parent IS NULL AND roots.name IS DISTINCT FROM 'pause'
      AND roots.start_us < rules.hour_end_us() AND roots.end_us > rules.hour_start_us()
), alive AS (
    SELECT candidates.*, least(rules.part_in(second, start_us, end_us), covered_us // 2) AS presence
    FROM candidates JOIN rules.threads ON threads.recording_id = tracer_id AND threads.thread = candidates.thread
    WHERE rules.part_in(second, start_us, end_us) > 0
    QUALIFY row_number() OVER (
        PARTITION BY candidates.recording_id, device, second, owner, covered_us, traced_process ORDER BY presence DESC, preference
    ) = 1
), chosen AS (
    FROM alive
    WINDOW rivals AS (PARTITION BY recording_id, device, second, owner, covered_us)
    QUALIFY (is_holding AND work > 0 AND presence = max(presence) OVER rivals)
         OR row_number() OVER (rivals ORDER BY presence DESC, is_holding DESC, work DESC, score DESC, preference, thread) = 1
), weighed AS (
    SELECT recording_id AS gpu_recording_id, tracer_id AS recording_id, device, owner, traced_process, thread AS feeder,
           doubt::rules.confidence AS doubt, is_sampled, preference = 4 AS is_stand_in,
           (work + 1) / sum(work + 1) OVER (PARTITION BY chosen.recording_id, device, second, owner, covered_us) AS weight,
           dense_rank() OVER (ORDER BY tracer_id, device, owner, traced_process) AS seat,
           dense_rank() OVER (ORDER BY tracer_id, device, thread) AS post, series
    FROM chosen JOIN (SELECT * EXCLUDE (is_sampled) RENAME (turn AS second) FROM seconds) USING (recording_id, device, second, owner, covered_us)
)
SELECT row_number() OVER () AS question, * EXCLUDE (tracer), rules.tick_of(tracer, second) AS tick
FROM (SELECT * EXCLUDE (series), unnest(series, recursive := true) FROM weighed JOIN rules.tracers USING (recording_id));
