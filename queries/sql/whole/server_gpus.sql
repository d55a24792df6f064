-- One row per recording, model server, device and run, as the ledger names it, that held the device for the server.
-- Where no holder was tied to it, those of its run stand in.
CREATE TABLE rules.server_gpus AS
WITH tied AS (
    SELECT DISTINCT recording_id, server, process FROM evidence.server_holders
), working AS (
    FROM tied
    UNION ALL
    SELECT DISTINCT recording_id, server, holds.process
    FROM rules.model_servers ANTI JOIN tied USING (recording_id, server) JOIN rules.holds USING (recording_id, run)
)
SELECT recording_id, server, gpu_uuid, device, run, min(start_us) AS start_us, max(end_us) AS end_us,
       list(DISTINCT process) AS processes
FROM working JOIN rules.holds USING (recording_id, process)
GROUP BY ALL
UNION ALL
-- An import has no holders, and goes by what the run was given.
SELECT recording_id, server, gpu_uuid, device, run, min(start_us), max(end_us), []
FROM rules.model_servers SEMI JOIN rules.imports USING (recording_id) JOIN rules.allocations USING (recording_id, run)
GROUP BY recording_id, server, gpu_uuid, device, run;
