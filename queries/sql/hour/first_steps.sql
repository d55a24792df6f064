-- One row per question and part of the feeder's time that the GPU's work does not explain, with its
-- share of the idle time.
--
-- CUDA waits by spinning, so time on a CPU is no proof of CPU work. Busy time absorbs the feeder's
-- waits on the GPU, then its time on and queued for a CPU pro rata. Within time on a CPU, the
-- sampled spin goes first. Sampled spin also has first claim ahead of the waits, since a stale stack
-- can make an ordinary sleep look like a wait on the GPU.
CREATE OR REPLACE TABLE rules.first_steps AS
WITH parts AS (
    SELECT question, gpu_uuid, busy_us, doubt, mixes.*
    FROM rules.questions JOIN rules.mixes USING (recording_id, second)
    WHERE thread = feeder
), measured AS (
    SELECT question, recording_id, gpu_uuid, thread, second, busy_us,
           sum(if(relation = 'gpu_wait', duration_us, 0)) AS gpu_wait_us,
           sum(if(relation = 'spin', duration_us, 0)) AS spin_us,
           sum(if(relation = 'compute', duration_us, 0)) AS compute_us,
           sum(if(relation IN ('spin', 'compute', 'queue'), duration_us, 0)) AS active_us
    FROM parts
    GROUP BY ALL
), totals AS (
    -- An NVML sample that straddles two seconds moves some busy time from one to the other, and
    -- what that leaves unabsorbed would read as CPU work. So a second takes back the busy time
    -- that its neighbours have over: by the samples in CUDA, or by a small excess over all that
    -- their feeder could absorb.
    SELECT * REPLACE (busy_us + greatest(
        least(
            gpu_wait_us + spin_us - busy_us,
            sum(greatest(busy_us - gpu_wait_us - spin_us, 0)) OVER neighbours
        ),
        coalesce(sum(busy_us - gpu_wait_us - active_us)
            FILTER (busy_us - gpu_wait_us - active_us BETWEEN 0 AND 100000) OVER neighbours, 0)
    ) AS busy_us)
    FROM measured
    WINDOW neighbours AS (
        PARTITION BY recording_id, gpu_uuid, thread ORDER BY second RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING
    )
), absorbed AS (
    SELECT *,
           least(active_us, busy_us - least(gpu_wait_us, greatest(busy_us - spin_us, 0))) AS from_active_us,
           least(gpu_wait_us, busy_us - from_active_us) AS from_waits_us,
           1 - from_active_us / greatest(active_us, 1) AS active_left,
           (spin_us + compute_us) * active_left AS on_cpu_left_us,
           -- The GPU worked while the feeder was elsewhere, so some of its waits cost nothing.
           busy_us - spin_us - gpu_wait_us > greatest(0.5 * busy_us, 100000) AS is_overlapped
    FROM totals
), gil_holders AS (
    SELECT question, arg_max(others.name, duration_us) AS gil_holder
    FROM rules.questions AS asked
    SEMI JOIN (FROM parts WHERE is_gil) USING (question)
    JOIN rules.threads AS own ON own.recording_id = asked.recording_id AND own.thread = feeder
    JOIN rules.thread_time AS ran ON ran.recording_id = asked.recording_id AND ran.second = asked.second
    JOIN rules.threads AS others ON others.recording_id = ran.recording_id AND others.thread = ran.thread
    WHERE ran.state = 'running' AND ran.thread <> feeder AND others.process = own.process
    GROUP BY question
), remaining AS (
    SELECT question, waker,
           if(is_gil, 'gil', cause) AS cause,
           if(is_gil, gil_holder, resource) AS resource,
           least(confidence, doubt, if(is_overlapped, 'medium', 'high')::rules.confidence) AS confidence,
           -- The floor leaves the plain mix in place if the busy time absorbs everything.
           duration_us * greatest(1e-9, CASE relation
               WHEN 'gpu_wait' THEN 1 - from_waits_us / gpu_wait_us
               WHEN 'spin' THEN (on_cpu_left_us - compute_us) / spin_us
               WHEN 'compute' THEN least(on_cpu_left_us / compute_us, 1)
               WHEN 'queue' THEN active_left
               ELSE 1 END) AS left_us
    FROM parts JOIN absorbed USING (question) LEFT JOIN gil_holders USING (question)
)
SELECT *, left_us / sum(left_us) OVER (PARTITION BY question) AS share FROM remaining;
