-- One row per card and workload on it that is small enough to share. `pack.sql` gives each its `pack`, in the order
-- of `place`. Only those in one `block` are compared, which bounds the work on a large fleet.
CREATE TABLE advice.tenants AS
WITH small AS (
    SELECT service, node, gpu_uuid, gpu_model, memory_total_bytes, max(memory_bytes) AS memory_bytes, max(busy) AS peak_busy
    FROM advice.loads
    GROUP BY service, node, gpu_uuid, gpu_model, memory_total_bytes
    HAVING advice.is_enough(count(*) FILTER (is_whole)) AND max(busy) > 0 AND max(busy) * advice.headroom() <= 1
       AND max(memory_bytes) > 0 AND max(memory_bytes) * advice.headroom() < memory_total_bytes
    -- A card can be given up only once.
    QUALIFY row_number() OVER (PARTITION BY gpu_uuid ORDER BY max(minute) DESC) = 1
), blocks AS (
    SELECT small.*, cluster, (row_number() OVER (PARTITION BY cluster, gpu_model, memory_total_bytes ORDER BY node, gpu_uuid) - 1) // 32 AS part
    FROM small JOIN advice.nodes USING (node)
), numbered AS (
    SELECT * EXCLUDE (part), dense_rank() OVER (ORDER BY cluster, gpu_model, memory_total_bytes, part) AS block FROM blocks
)
SELECT *, row_number() OVER (PARTITION BY block ORDER BY memory_bytes DESC, node, gpu_uuid) AS place, NULL::BIGINT AS pack
FROM numbered;

-- One row per pack of several tenants, or of one, and minute.
CREATE VIEW advice.pack_loads AS
SELECT block, pack, minute, sum(busy) AS busy, count(*) FILTER (busy > 0) AS working, count(*) FILTER (is_whole) AS present
FROM advice.loads JOIN advice.tenants USING (service, gpu_uuid)
WHERE pack IS NOT NULL
GROUP BY ALL;
