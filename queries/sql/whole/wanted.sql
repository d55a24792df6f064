-- One row per recording and GPU that the reader asked for, cut to the time that was asked for.
-- A daemon's recording is longer than any of its runs.
CREATE TABLE rules.wanted AS
WITH of_run AS (
    SELECT recording_id, gpu_uuid, min(from_us) AS from_us, max(to_us) AS to_us
    FROM (
        SELECT recording_id, gpu_uuid, run,
               coalesce(run_start_us, start_us) AS from_us, if(run_start_us IS NULL, end_us, run_end_us) AS to_us
        FROM rules.holds WHERE tracer_id = recording_id
        UNION ALL
        SELECT recording_id, gpu_uuid, run, start_us, end_us FROM rules.allocations
    ) SEMI JOIN rules.scope USING (run)
    GROUP BY ALL
)
SELECT recording_id, gpu_uuid,
       greatest(start_us, since_us, from_us) AS start_us,
       least(end_us, until_us, to_us) AS end_us
FROM rules.coverage LEFT JOIN of_run USING (recording_id, gpu_uuid), rules.scope
WHERE greatest(start_us, since_us, from_us) < least(end_us, until_us, to_us) AND (scope.run IS NULL OR from_us IS NOT NULL);

-- The same without imports.
CREATE TABLE rules.recorded AS FROM rules.wanted ANTI JOIN rules.imports USING (recording_id);

-- The times in which imports of a GPU give way: to an agent's recording of it, or where its UUID is made up, to
-- whatever has the same host and index under another.
CREATE VIEW rules.outranked AS
WITH places AS MATERIALIZED (
    SELECT cluster, host, gpu_index, gpu_uuid, wanted.start_us, wanted.end_us, has_uuids IS NOT FALSE AS is_real
    FROM rules.wanted JOIN rules.coverage USING (recording_id, gpu_uuid) LEFT JOIN rules.imports USING (recording_id)
)
SELECT gpu_uuid, start_us, end_us FROM rules.recorded
UNION ALL
SELECT own.gpu_uuid, other.start_us, other.end_us
FROM (SELECT DISTINCT cluster, host, gpu_index, gpu_uuid FROM places WHERE NOT is_real) AS own
JOIN places AS other USING (cluster, host, gpu_index)
WHERE other.gpu_uuid > own.gpu_uuid OR (other.is_real AND other.gpu_uuid <> own.gpu_uuid);

-- One row per import and GPU that another import covers too at some time, as when a log has grown.
CREATE VIEW rules.contested AS
WITH imported AS (
    FROM rules.wanted SEMI JOIN rules.imports USING (recording_id)
)
SELECT row_number() OVER (ORDER BY recording_id, gpu_uuid) AS rival, recording_id, gpu_uuid
FROM imported SEMI JOIN imported AS other
  ON other.gpu_uuid = imported.gpu_uuid AND other.recording_id <> imported.recording_id
 AND other.start_us < imported.end_us AND other.end_us > imported.start_us;
