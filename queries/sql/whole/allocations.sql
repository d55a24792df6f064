-- One row per recording, device and time in which a scheduler had given that device to a run.
--
-- What an agent finds as it starts was given before: at the run's own start, or before the downtime.
-- It dates those at its own start, so a later one was given later, however old its run is.
CREATE TABLE rules.allocations AS
WITH recorded AS (
    SELECT recording_id, gpu_uuid, mig_uuid, run, epoch_us(ts) AS seen_us, epoch_us(max(end_ts)) AS end_us,
           greatest(arg_max(units, end_ts), 1) AS units, coalesce(bool_or(sharing = 'mps'), false) AS is_mps,
           bool_or(is_identified) AS is_identified, min(seen_us) OVER (PARTITION BY gpu_uuid, mig_uuid, run) AS first_seen_us
    FROM evidence.allocations
    GROUP BY recording_id, gpu_uuid, mig_uuid, run, ts
), absences AS (
    SELECT recording_id, gpu_uuid, start_us AS absent_us, own_start_us AS back_us FROM rules.coverage
    UNION ALL
    SELECT recording_id, gpu_uuid, gaps.start_us, gaps.end_us FROM rules.gaps JOIN rules.coverage USING (recording_id)
), dated AS (
    SELECT * EXCLUDE (since_us), least(seen_us, (
        SELECT min(greatest(absent_us, since_us)) FROM absences
        WHERE absences.recording_id = recorded.recording_id AND absences.gpu_uuid = recorded.gpu_uuid
          AND seen_us BETWEEN back_us AND back_us + 1000 AND since_us < back_us
    )) AS start_us
    FROM (
        -- With the API server away, a pod seems to start when it is found, though an earlier recording knew it.
        SELECT recorded.* EXCLUDE (first_seen_us), workload, least(epoch_us(started_at), first_seen_us) AS since_us
        FROM recorded LEFT JOIN rules.runs USING (recording_id, run)
    ) AS recorded
)
SELECT * EXCLUDE (mig_uuid, seen_us), coalesce(mig_uuid, gpu_uuid) AS device FROM dated
UNION ALL BY NAME
-- Whoever is given a whole card in MIG mode has all its parts.
SELECT DISTINCT dated.* EXCLUDE (mig_uuid, seen_us), device
FROM dated JOIN rules.slices USING (gpu_uuid)
WHERE dated.mig_uuid IS NULL AND slices.start_us < dated.end_us AND slices.end_us > dated.start_us;
