-- One row per workload and model of card with the smallest MIG profile that holds its peaks. Busy time is taken to
-- grow as the slice shrinks, which is the worst case.
WITH needs AS (
    SELECT service, gpu_model, memory_total_bytes, count(DISTINCT minute) FILTER (is_whole) AS minutes,
           max(memory_bytes) AS peak_memory_bytes, max(busy) AS peak_busy, avg(busy) AS mean_busy
    FROM advice.loads
    GROUP BY ALL
    HAVING advice.is_enough(minutes) AND peak_memory_bytes > 0 AND peak_busy > 0
)
SELECT cluster, namespace, workload, kind, gpu_model, memory_total_bytes, peak_memory_bytes, peak_busy, mean_busy,
       minutes / 60 AS observed_hours, profile, slices_per_gpu
FROM needs
JOIN advice.services USING (service)
JOIN advice.mig_profiles
  ON regexp_matches(gpu_model, pattern, 'i') AND memory_total_bytes / 2 ** 30 BETWEEN min_gib AND max_gib
 AND peak_memory_bytes * advice.headroom() <= memory_bytes AND peak_busy * advice.headroom() <= compute
QUALIFY row_number() OVER (PARTITION BY service, gpu_model, memory_total_bytes ORDER BY slices_per_gpu DESC, compute) = 1
ORDER BY slices_per_gpu DESC, service, gpu_model
