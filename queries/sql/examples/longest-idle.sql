-- When did a GPU that somebody held stand still the longest?
SELECT started_at, seconds / 60 AS minutes, host, gpu_uuid, workload, cause, resource, cost, ended_by
FROM idle_episodes
WHERE cause <> 'unallocated'
ORDER BY seconds DESC, started_at, gpu_uuid
LIMIT 20;
