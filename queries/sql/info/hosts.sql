-- One row per host: what its recordings cover. Time that several cover counts once.
SELECT cluster, host, count(DISTINCT gpu_uuid) AS gpus, string_agg(DISTINCT gpu_model, ', ' ORDER BY gpu_model) AS gpu_models,
       min(start_us) AS start_us, max(end_us) AS end_us,
       sum(greatest(end_us - greatest(start_us, gpu_covered_us), 0)) / 3600e6 AS gpu_hours,
       count(DISTINCT recording_id) AS recordings,
       string_agg(DISTINCT source, ', ' ORDER BY source) AS sources, string_agg(DISTINCT version, ', ' ORDER BY version) AS versions,
       count(DISTINCT recording_id) FILTER (recorded_price IS NOT NULL) AS priced_recordings,
       coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated
FROM rules.covered
JOIN (SELECT recording_id, max(agent_version) AS version FROM evidence.recordings GROUP BY ALL) USING (recording_id)
GROUP BY cluster, host
ORDER BY cluster, host
