-- One row per thread and second in which it was seen using CUDA or the device.
--
-- A thread that blocks when it synchronizes gets few samples, so having blocked there counts as
-- one. Time between probes counts as the samples that it replaces. The driver's own helper threads
-- sit in `poll`, which does not count.
CREATE TABLE rules.cuda_signs AS
SELECT recording_id, process, thread, epoch_us(ts) // 1000000 AS second,
       sum(samples) FILTER (in_cuda) AS in_cuda,
       sum(samples) FILTER (NOT in_cuda) AS on_device
FROM (
    SELECT recording_id, thread, ts, in_cuda, samples
    FROM evidence.cpu_samples
    WHERE in_cuda OR state = 'gpu_device'
    UNION ALL
    SELECT DISTINCT recording_id, thread, ts, true, 1
    FROM evidence.thread_sums
    WHERE in_cuda AND state IN ('futex', 'timer')
    UNION ALL
    SELECT recording_id, thread, ts, true, 1 + duration_us // 20000
    FROM evidence.thread_sums
    WHERE cuda_call = 'sync' AND state = 'running'
) JOIN rules.threads USING (recording_id, thread)
GROUP BY ALL;
