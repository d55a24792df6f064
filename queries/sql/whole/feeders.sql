-- One row per traced process: the thread that gives the GPU its work. That is the thread most often
-- found inside libcuda, else the one that calls the device, else the main thread.
CREATE TABLE rules.feeders AS
WITH scores AS (
    SELECT recording_id, thread, sum(in_cuda) AS in_cuda, sum(on_device) AS on_device
    FROM rules.cuda_signs
    GROUP BY ALL
)
SELECT recording_id, process, thread, coalesce(in_cuda, on_device, 0) AS score,
       count(*) OVER siblings AS threads,
       count(in_cuda) OVER siblings AS cuda_threads
FROM rules.threads LEFT JOIN scores USING (recording_id, thread)
WINDOW siblings AS (PARTITION BY recording_id, process)
QUALIFY row_number() OVER (siblings ORDER BY in_cuda DESC NULLS LAST, on_device DESC NULLS LAST, thread) = 1;
