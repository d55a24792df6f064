-- `rules.stretches`, worked out once, with each one's node and workload.
CREATE TABLE advice.stretches AS
SELECT row_number() OVER () AS stretch, node, service, gang, run, gpu_uuid, device, owner, activity, start_s, end_s,
       reserved_seconds / (end_s - start_s) AS share, coalesce(is_warm, false) AS is_warm, source = 'import' AS is_imported
FROM rules.stretches
JOIN (SELECT recording_id, gpu_uuid, source, node FROM rules.coverage JOIN advice.nodes USING (cluster, host)) USING (recording_id, gpu_uuid)
LEFT JOIN advice.runs USING (node, run)
LEFT JOIN (SELECT node, owner, bool_or(is_warm) AS is_warm FROM advice.totals_by_owner GROUP BY ALL) USING (node, owner);
