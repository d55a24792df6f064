-- One row per question and part of the feeder's time that the GPU's work does not explain.
--
-- CUDA waits by spinning, so time on a CPU is no proof of CPU work. Busy time absorbs the feeder's
-- waits on the GPU, then its time on and queued for a CPU, and its relays', pro rata.
-- Within time on a CPU, the sampled spin goes first. Sampled spin also has first claim ahead of the
-- waits, since a stale stack can make an ordinary sleep look like a wait on the GPU.
--
-- Where probes give the order of the feeder's steps, `exposed_steps` decides instead.
CREATE OR REPLACE TABLE rules.delays AS
WITH parts AS NOT MATERIALIZED (
    FROM rules.feeder_mixes JOIN (SELECT * EXCLUDE (recording_id, thread, relation, series) FROM rules.mixes) USING (mix)
), believed AS (
    -- An address of libcuda on the stack is believed if it was mostly the nearest caller.
    SELECT question, unnest(list(mix)) AS mix, true AS is_believed
    FROM parts
    WHERE relation IN ('gpu_wait', 'spin')
    GROUP BY question, relation, if(relation = 'spin', '', state)
    HAVING sum(duration_us) FILTER (cuda_call = 'other') >= sum(duration_us) / 2
), gil_holders AS (
    SELECT question, arg_max(name, (running_us, -thread)) AS gil_holder
    FROM (
        SELECT question, ran.thread, name, sum(duration_us) AS running_us
        FROM (FROM rules.questions SEMI JOIN (FROM parts WHERE state = 'gil') USING (question))
        JOIN (
            SELECT process AS traced_process, thread, name, unnest(series, recursive := true)
            FROM rules.habits JOIN rules.threads USING (recording_id, thread)
            SEMI JOIN (SELECT recording_id, traced_process AS process FROM rules.questions) USING (recording_id, process)
            WHERE state = 'running'
        ) AS ran USING (tick, traced_process)
        WHERE ran.thread <> feeder
        GROUP BY ALL
    )
    GROUP BY question
), absorbed AS (
    SELECT busy_time.*, doubt, gil_holder, growth.second IS NOT NULL AS has_grown,
           least(active_us, busy_time.busy_us - least(gpu_wait_us, greatest(busy_time.busy_us - spin_us, 0))) AS from_active_us,
           least(gpu_wait_us, busy_time.busy_us - from_active_us) AS from_waits_us,
           1 - from_active_us / greatest(active_us, 1) AS active_left,
           (spin_us + compute_us) * active_left AS on_cpu_left_us,
           if(driver_worked OR compute_us = 0, least(on_cpu_left_us, compute_us), on_cpu_left_us) AS compute_left_us
    FROM rules.busy_time
    JOIN (SELECT question, doubt, recording_id, traced_process AS process, second FROM rules.questions) USING (question)
    LEFT JOIN gil_holders USING (question)
    LEFT JOIN (FROM rules.growth WHERE rules.is_of_hour(second)) AS growth USING (recording_id, process, second)
), remaining AS (
    SELECT *,
           -- The floor leaves the plain mix in place if the busy time absorbs everything.
           duration_us * greatest(1e-9, CASE
               WHEN is_ordered THEN exposed
               WHEN relation = 'gpu_wait' THEN 1 - from_waits_us / gpu_wait_us
               WHEN relation = 'spin' THEN (on_cpu_left_us - compute_left_us) / spin_us
               WHEN relation = 'compute' THEN compute_left_us / compute_us
               WHEN relation IN ('queue', 'relay') THEN active_left
               ELSE 1 END) AS left_us,
           cause = 'driver' OR (is_believed AND (relation = 'gpu_wait' OR driver_worked)) AS in_driver
    FROM parts JOIN absorbed USING (question) LEFT JOIN believed USING (question, mix) LEFT JOIN rules.exposed_steps USING (question, step)
)
SELECT question, state, in_loop, is_timed, duration_us, left_us,
       relation IN ('gpu_wait', 'spin') AND NOT driver_worked AS is_waiting_for_gpu,
       is_inferred AND NOT coalesce(in_driver, false) AS is_inferred,
       if(in_driver, NULL, waker) AS waker,
       CASE WHEN in_driver THEN if(has_grown, 'vram_alloc', 'driver')
            WHEN state = 'gil' THEN 'gil'
            WHEN relation = 'spin' THEN 'cpu'
            ELSE cause END AS cause,
       CASE WHEN in_driver THEN NULL WHEN state = 'gil' THEN gil_holder ELSE resource END AS resource,
       if(in_driver OR relation = 'spin', NULL, operation) AS operation,
       least(if(in_driver AND cuda_call IS DISTINCT FROM 'sync', 'medium'::rules.confidence, confidence), doubt) AS confidence
FROM remaining;
