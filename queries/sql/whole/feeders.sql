-- One row per traced process: the thread that gives the GPU its work.
--
-- That is the thread most often found inside libcuda, else the one that calls the device, else the
-- main thread. A thread that blocks when it synchronizes gets few samples, so each second in which
-- it blocked there counts as one. The driver's own helper threads sit in `poll`, which does not count.
CREATE TABLE rules.feeders AS
WITH signs AS (
    SELECT recording_id, thread, in_cuda, samples
    FROM evidence.cpu_samples
    WHERE in_cuda OR state = 'gpu_device'
    UNION ALL
    SELECT recording_id, thread, true, count(DISTINCT ts)
    FROM evidence.thread_sums
    WHERE in_cuda AND state IN ('futex', 'timer')
    GROUP BY recording_id, thread
), scores AS (
    SELECT recording_id, thread,
           sum(samples) FILTER (in_cuda) AS in_cuda,
           sum(samples) FILTER (NOT in_cuda) AS on_device
    FROM signs
    GROUP BY ALL
)
SELECT recording_id, process, thread, coalesce(in_cuda, on_device, 0) AS score
FROM rules.threads LEFT JOIN scores USING (recording_id, thread)
QUALIFY row_number() OVER (
    PARTITION BY recording_id, process ORDER BY in_cuda DESC NULLS LAST, on_device DESC NULLS LAST, thread
) = 1;
