-- One row per process and shift of a thread at feeding its GPUs, with the last `second` in which that thread did.
--
-- The work can pass from one thread to another, as after a warm-up. Of the threads seen in CUDA
-- in this second or the next two, the one seen most overall counts. A sign counts only while its GPU
-- works, so a thread that merely watches the GPU does not take over during a stall.
CREATE TABLE rules.shifts AS
WITH signs AS MATERIALIZED (
    SELECT recording_id, process, second, thread, in_cuda
    FROM rules.cuda_signs SEMI JOIN rules.working_seconds USING (recording_id, process, second)
    ANTI JOIN (FROM rules.feeders WHERE only_launches) USING (recording_id, process)
    WHERE in_cuda > 0
), scores AS MATERIALIZED (
    SELECT recording_id, process, thread, sum(in_cuda) AS score, max(second) AS last_second,
           count(*) OVER (PARTITION BY recording_id, process) = 1 AS is_alone
    FROM signs
    GROUP BY recording_id, process, thread
), seconds AS (
    SELECT DISTINCT recording_id, process, second,
           arg_max(thread, (score, -thread)) OVER (
               PARTITION BY recording_id, process ORDER BY second RANGE BETWEEN CURRENT ROW AND 2 FOLLOWING
           ) AS thread
    FROM signs JOIN scores USING (recording_id, process, thread)
    WHERE NOT is_alone
)
FROM seconds QUALIFY thread IS DISTINCT FROM lead(thread) OVER (PARTITION BY recording_id, process ORDER BY second)
UNION ALL
SELECT recording_id, process, last_second, thread FROM scores WHERE is_alone;
