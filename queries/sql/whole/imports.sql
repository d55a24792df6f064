-- One row per import. `maps_pods` if it names the pod or job of each GPU that has one; `has_uuids` unless all are made up.
--
-- The scripts in imports/ judge these. Those that follow processes and threads leave them out.
CREATE TABLE rules.imports AS
SELECT DISTINCT recording_id, recording_id IN (
    SELECT recording_id FROM evidence.labels WHERE run IS NULL AND key = 'whyidle.allocations' AND value = 'known'
) AS maps_pods, recording_id NOT IN (
    SELECT recording_id FROM evidence.labels WHERE run IS NULL AND key = 'whyidle.made-up-uuids'
) AS has_uuids
FROM rules.coverage
WHERE source = 'import';

-- `gpu_states` without imports.
CREATE VIEW rules.polls AS
FROM evidence.gpu_states SEMI JOIN (FROM rules.coverage WHERE source <> 'import') USING (recording_id);
