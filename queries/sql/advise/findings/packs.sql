-- One row per set of tenants that fit one card. Those that often work in the same minute do better under MPS,
-- if each fits the equal part of memory and compute that NVIDIA's device plugin then gives it.
SELECT block * 100 + pack AS id, cluster, gpu_model, memory_total_bytes, peak_memory_bytes, is_kubernetes, members - 1 AS gpus_freed,
       max(busy) AS peak_busy, count(*) FILTER (present = members) / 60 AS observed_hours,
       count(*) FILTER (working > 1) / count(*) FILTER (working > 0) AS overlap,
       if(overlap > 0.1 AND largest * members <= 1, 'mps', 'time-slicing') AS sharing
FROM (
    SELECT block, pack, tenants.cluster, gpu_model, memory_total_bytes, count(*) AS members,
           sum(memory_bytes)::BIGINT AS peak_memory_bytes, bool_and(kind = 'pod') AS is_kubernetes,
           max(greatest(memory_bytes * advice.headroom() / memory_total_bytes, peak_busy)) AS largest
    FROM advice.tenants JOIN advice.services USING (service)
    GROUP BY ALL
)
JOIN advice.pack_loads USING (block, pack)
WHERE members > 1
GROUP BY block, pack, cluster, gpu_model, memory_total_bytes, peak_memory_bytes, is_kubernetes, members, largest
ORDER BY gpus_freed DESC, id
