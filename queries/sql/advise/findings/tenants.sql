-- One row per tenant of a pack.
SELECT block * 100 + pack AS pack, host, gpu_uuid, namespace, workload, memory_bytes AS peak_memory_bytes, peak_busy
FROM advice.tenants JOIN advice.services USING (service) JOIN advice.nodes USING (node)
ORDER BY block, place
