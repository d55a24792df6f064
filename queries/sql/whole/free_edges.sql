-- One row per recording and GPU: whether nobody held the GPU just before, and just after.
--
-- A sample that straddles such an edge had all its work on the inside. Spreading it evenly would
-- lose the first and last kernels of a short job.
CREATE TABLE rules.free_edges AS
SELECT recording_id, gpu_uuid,
       if(arg_min(holder_count, ts) = 0, start_us, NULL) AS free_until_us,
       if(arg_max(holder_count, ts) = 0 AND epoch_us(max(ts)) >= end_us, end_us, NULL) AS free_from_us
FROM rules.polls JOIN rules.coverage USING (recording_id, gpu_uuid)
GROUP BY recording_id, gpu_uuid, start_us, end_us;
