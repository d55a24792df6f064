-- One row per instance, device and run whose ledger time on that device pays for the instance: the devices that
-- it held, and those that its run was given and never opened.
CREATE TABLE tokens.seats AS
WITH names AS (
    SELECT instance, cluster, host, run FROM tokens.lives
    UNION
    SELECT instance, cluster, host, holds.run FROM tokens.holds JOIN tokens.lives USING (instance)
), unopened AS (
    SELECT cluster, host, gpu_uuid, device, run
    FROM rules.allocations JOIN rules.coverage USING (recording_id, gpu_uuid) ANTI JOIN rules.holds USING (device, run)
    UNION
    -- An import has no holds, even of a run that an agent went on to record.
    SELECT cluster, host, gpu_uuid, device, run
    FROM rules.allocations JOIN rules.coverage USING (recording_id, gpu_uuid)
    WHERE source = 'import'
)
SELECT instance, gpu_uuid, device, names.run FROM tokens.holds JOIN names USING (instance) WHERE names.run IS NOT NULL
UNION
SELECT instance, gpu_uuid, device, run FROM unopened JOIN names USING (cluster, host, run);
