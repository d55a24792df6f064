-- One row per host that is watched all the time, with the end of its evidence. A recorded command ends
-- when it likes, and so does the one run that was asked for.
SELECT host, max(wanted.end_us) AS last_us
FROM rules.wanted
JOIN (SELECT recording_id, gpu_uuid, cluster, host FROM rules.coverage) USING (recording_id, gpu_uuid)
SEMI JOIN (FROM evidence.recordings WHERE kind <> 'record') USING (recording_id)
WHERE (SELECT run FROM rules.scope) IS NULL
GROUP BY cluster, host
ORDER BY last_us, host
