-- One row per seat and thread of a rank of the same job on another GPU.
CREATE OR REPLACE TABLE rules.peers AS
SELECT seat, thread AS waker, label AS peer
FROM (SELECT DISTINCT seat, recording_id, device, owner AS run, traced_process FROM rules.questions)
JOIN rules.ranks USING (recording_id, run)
JOIN (SELECT recording_id, process, thread FROM rules.threads) USING (recording_id, process)
SEMI JOIN (
    SELECT recording_id, waker AS thread FROM rules.mixes
    UNION ALL
    SELECT recording_id, waker FROM rules.server_steps JOIN rules.questions USING (question)
) USING (recording_id, thread)
WHERE process <> traced_process AND NOT list_contains(devices, device);
