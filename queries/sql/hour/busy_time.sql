-- One row per question: how the GPU's busy time compares with the feeder's time.
CREATE OR REPLACE TABLE rules.busy_time AS
WITH summed AS (
    SELECT question, sum(duration_us) AS all_us,
           sum(if(relation = 'gpu_wait', duration_us, 0)) AS gpu_wait_us,
           sum(if(relation = 'spin', duration_us, 0)) AS spin_us,
           sum(if(relation = 'compute', duration_us, 0)) AS compute_us,
           sum(if(relation = 'queue', duration_us, 0)) AS queue_us,
           sum(if(relation IN ('spin', 'compute', 'queue', 'relay'), duration_us, 0)) AS active_us,
           coalesce(sum(duration_us) FILTER (is_stepped) >= 0.8 * sum(duration_us) FILTER (relation <> 'gpu_wait'), false) AS is_ordered
    FROM rules.feeder_mixes
    GROUP BY question
), measured AS (
    SELECT summed.*, post, tick, is_sampled,
           -- Another owner's work on the card explains no more of the feeder's time than it waited in CUDA.
           least(card_busy_us, greatest(own_busy_us, gpu_wait_us + spin_us)) AS busy_us,
           all_us - busy_us AS idle_us,
           -- A thread that is queued for a CPU is, for that share, queued in the middle of a spin.
           1 + queue_us / greatest(spin_us + compute_us, 1) AS stretch,
           gpu_wait_us + spin_us * stretch AS in_cuda_us,
           -- Of that estimate, from 49 samples a second.
           20400 * (spin_us * compute_us / greatest(spin_us + compute_us, 1) + 20400) * stretch ** 2 AS variance
    FROM summed JOIN (SELECT * RENAME (busy_us AS card_busy_us) FROM rules.questions) USING (question)
)
SELECT question, gpu_wait_us, spin_us, compute_us, active_us, idle_us, is_ordered,
       -- An NVML sample that straddles two seconds moves some busy time from one to the other, and
       -- what that leaves unabsorbed would read as CPU work. So a second takes back the busy time
       -- that its neighbours have over: by the samples in CUDA, or by a small excess over all that
       -- their feeder could absorb.
       busy_us + greatest(
           least(gpu_wait_us + spin_us - busy_us, sum(greatest(busy_us - gpu_wait_us - spin_us, 0)) OVER neighbours),
           coalesce(sum(busy_us - gpu_wait_us - active_us)
               FILTER (busy_us - gpu_wait_us - active_us BETWEEN 0 AND 100000) OVER neighbours, 0)
       ) AS busy_us,
       -- More time in CUDA than the GPU's work explains, beyond chance: the driver itself worked.
       sum(in_cuda_us - measured.busy_us) OVER around > 2.5 * sqrt(sum(variance) OVER around) AS driver_worked,
       -- Less: for this long the GPU worked while the feeder did something else. `/proc` shows no spin.
       if(is_sampled, 0, measured.busy_us) * greatest(sum(measured.busy_us - in_cuda_us) OVER around - 2 * sqrt(sum(variance) OVER around), 0)
           / greatest(sum(measured.busy_us) OVER around, 1) AS overlap_us
FROM measured
WINDOW feeding AS (PARTITION BY post ORDER BY tick),
       neighbours AS (feeding RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING),
       around AS (feeding RANGE BETWEEN 3 PRECEDING AND 3 FOLLOWING);
