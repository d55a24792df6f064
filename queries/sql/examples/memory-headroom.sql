-- Which GPUs were used, but never filled their memory?
SELECT host, gpu_uuid, gpu_model,
       round(max(memory_used_bytes) / 2 ^ 30, 1) AS peak_gib,
       round(max(total_bytes) / 2 ^ 30, 1) AS total_gib,
       round(100 * max(memory_used_bytes) / max(total_bytes), 1) AS peak_percent
FROM gpu_metrics
LEFT JOIN (SELECT gpu_uuid, max(memory_total_bytes) AS total_bytes FROM evidence.gpus GROUP BY ALL) USING (gpu_uuid)
GROUP BY ALL
HAVING peak_gib > 0
ORDER BY peak_percent NULLS LAST, peak_gib, host, gpu_uuid
LIMIT 20;
