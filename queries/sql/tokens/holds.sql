-- One row per recording and hold of a device, and instance that it was for, if any.
-- The ledger may take a second from a recording that did not scrape the server, and has another name for its run.
CREATE TABLE tokens.holds AS
WITH held AS MATERIALIZED (
    SELECT recording_id, process, gpu_uuid, device, holds.run, holds.start_us, holds.end_us, pid, processes.start_us AS born_us
    FROM rules.holds LEFT JOIN rules.processes USING (recording_id, process)
), working AS (
    SELECT DISTINCT instance, recording_id, device, process, pid, born_us
    FROM (SELECT recording_id, server, device, unnest(processes) AS process FROM rules.server_gpus)
    JOIN (SELECT recording_id, server, instance FROM tokens.lives) USING (recording_id, server)
    JOIN held USING (recording_id, device, process)
)
SELECT DISTINCT instance, held.* EXCLUDE (pid, born_us)
FROM held LEFT JOIN working
  ON working.device = held.device AND working.pid IS NOT DISTINCT FROM held.pid
 AND if(working.recording_id = held.recording_id, working.process = held.process, abs(working.born_us - held.born_us) < 30000);
