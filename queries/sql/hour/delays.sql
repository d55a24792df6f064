-- One row per question and part of the feeder's time that the GPU's work does not explain.
--
-- CUDA waits by spinning, so time on a CPU is no proof of CPU work. Busy time absorbs the feeder's
-- waits on the GPU, then its time on and queued for a CPU, and its relays', pro rata.
-- Within time on a CPU, the sampled spin goes first. Sampled spin also has first claim ahead of the
-- waits, since a stale stack can make an ordinary sleep look like a wait on the GPU.
--
-- Where probes give the order of the feeder's steps, `exposed_steps` decides instead.
CREATE OR REPLACE TABLE rules.delays AS
WITH parts AS MATERIALIZED (
    SELECT question, doubt, traced_process AS process, rules.step_of(relation, sync_step) AS step, mixes.*
    FROM rules.questions JOIN rules.mixes USING (recording_id, second)
    WHERE thread = feeder
), absorbed AS (
    SELECT *,
           least(active_us, busy_us - least(gpu_wait_us, greatest(busy_us - spin_us, 0))) AS from_active_us,
           least(gpu_wait_us, busy_us - from_active_us) AS from_waits_us,
           1 - from_active_us / greatest(active_us, 1) AS active_left,
           (spin_us + compute_us) * active_left AS on_cpu_left_us,
           if(driver_worked OR compute_us = 0, least(on_cpu_left_us, compute_us), on_cpu_left_us) AS compute_left_us
    FROM rules.busy_time
), gil_holders AS (
    SELECT question, others.name AS gil_holder
    FROM rules.questions AS asked
    SEMI JOIN (FROM parts WHERE state = 'gil') USING (question)
    JOIN rules.threads AS own ON own.recording_id = asked.recording_id AND own.thread = feeder
    JOIN rules.thread_time AS ran ON ran.recording_id = asked.recording_id AND ran.second = asked.second
    JOIN rules.threads AS others ON others.recording_id = ran.recording_id AND others.thread = ran.thread
    WHERE ran.state = 'running' AND ran.thread <> feeder AND others.process = own.process
    GROUP BY question, others.thread, others.name
    QUALIFY row_number() OVER (PARTITION BY question ORDER BY sum(duration_us) DESC, others.thread) = 1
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
           -- An address of libcuda on the stack is believed if it was mostly the nearest caller.
           cause = 'driver' OR (
               (relation = 'gpu_wait' OR (relation = 'spin' AND driver_worked))
               AND sum(duration_us) FILTER (cuda_call = 'other') OVER alike >= sum(duration_us) OVER alike / 2
           ) AS in_driver
    FROM parts JOIN absorbed USING (question) LEFT JOIN rules.exposed_steps USING (question, step)
    WINDOW alike AS (PARTITION BY question, relation, if(relation = 'spin', '', state))
)
SELECT question, state, in_loop, is_timed, duration_us, left_us,
       relation IN ('gpu_wait', 'spin') AND NOT driver_worked AS is_waiting_for_gpu,
       is_inferred AND NOT coalesce(in_driver, false) AS is_inferred,
       if(in_driver, NULL, waker) AS waker,
       CASE WHEN in_driver THEN if(growth.second IS NULL, 'driver', 'vram_alloc')
            WHEN state = 'gil' THEN 'gil'
            WHEN relation = 'spin' THEN 'cpu'
            ELSE cause END AS cause,
       CASE WHEN in_driver THEN NULL WHEN state = 'gil' THEN gil_holder ELSE resource END AS resource,
       if(in_driver OR relation = 'spin', NULL, operation) AS operation,
       least(if(in_driver AND cuda_call IS DISTINCT FROM 'sync', 'medium'::rules.confidence, confidence), doubt) AS confidence
FROM remaining LEFT JOIN gil_holders USING (question) LEFT JOIN rules.growth USING (recording_id, process, second);
