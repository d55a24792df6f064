-- Puts each block's tenant at the bound `place` into the first pack that it fits, or else into one of its own.
--
-- It fits if the peaks of memory add up within the card, if their work does in every minute, and if all were
-- seen side by side for long enough. Tenants that peak at different times can share where others cannot.
UPDATE advice.tenants SET pack = coalesce(chosen.pack, place)
FROM (
    WITH next AS (
        FROM advice.tenants WHERE place = $1
    ), roomy AS (
        SELECT block, packs.pack, members, service, gpu_uuid
        FROM (SELECT block, pack, count(*) AS members, sum(memory_bytes) AS taken FROM advice.tenants WHERE pack IS NOT NULL GROUP BY ALL) AS packs
        JOIN next USING (block)
        WHERE members < 8 AND (taken + memory_bytes) * advice.headroom() <= memory_total_bytes
    ), fitting AS (
        SELECT block, pack
        FROM roomy JOIN advice.loads USING (service, gpu_uuid) JOIN advice.pack_loads USING (block, pack, minute)
        GROUP BY block, pack
        HAVING max(loads.busy + pack_loads.busy) * advice.headroom() <= 1
           AND advice.is_enough(count(*) FILTER (is_whole AND present = members))
    )
    SELECT block, min(fitting.pack) AS pack FROM next LEFT JOIN fitting USING (block) GROUP BY block
) AS chosen
WHERE tenants.block = chosen.block AND place = $1
