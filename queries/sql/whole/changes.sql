-- One row per GPU and second from which its owners, their shares or their feeders may be others than before.
--
-- Whatever `claims`, `holders`, `reservations` and `questions` compare with the second must be listed here.
CREATE TABLE rules.changes AS
WITH traced AS MATERIALIZED (
    SELECT DISTINCT gpu_uuid, tracer_id AS recording_id, traced_process AS process, owner AS run FROM rules.holds WHERE traced
), feeding AS (
    SELECT gpu_uuid, recording_id, unnest([process, thread]) AS thread FROM traced JOIN rules.feeders USING (recording_id, process)
    UNION
    SELECT gpu_uuid, recording_id, thread FROM traced JOIN rules.shifts USING (recording_id, process)
    UNION
    SELECT gpu_uuid, recording_id, process
    FROM (SELECT DISTINCT gpu_uuid, recording_id, run FROM traced) JOIN rules.processes USING (recording_id, run)
    WHERE parent IS NULL
), moments AS (
    SELECT gpu_uuid, [start_us, end_us, traced_us] AS times FROM rules.stays
    UNION ALL
    SELECT gpu_uuid, [start_us, end_us] FROM rules.allocations
    UNION ALL
    SELECT gpu_uuid, [start_us, end_us] FROM rules.recorded
    UNION ALL
    SELECT gpu_uuid, [start_us, end_us] FROM feeding JOIN rules.threads USING (recording_id, thread)
    UNION ALL
    SELECT gpu_uuid, [min(start_us), max(end_us)] FROM traced JOIN rules.threads USING (recording_id, process)
    GROUP BY gpu_uuid, recording_id, process
    UNION ALL
    SELECT gpu_uuid, [second * 1000000] FROM traced JOIN rules.shifts USING (recording_id, process)
)
-- The second in which something begins or ends is like neither of its neighbours.
SELECT DISTINCT gpu_uuid, at_us // 1000000 + unnest([0, 1]) AS second FROM (SELECT gpu_uuid, unnest(times) AS at_us FROM moments);
