-- One row per whole card, workload and observed minute in which one run had that card, and no other, to itself.
CREATE TABLE advice.loads AS
WITH minutes AS (
    SELECT node, gpu_uuid, run, minute, sum(busy) / sum(observed) AS busy, sum(observed) AS observed, bool_or(is_carved) AS is_carved
    FROM (
        SELECT recording_id, gpu_uuid, run, second // 60 AS minute, bool_or(mig_uuid IS NOT NULL) AS is_carved,
               sum(if(state = 'busy', gpu_seconds, 0)) AS busy, sum(gpu_seconds) AS observed
        FROM rules.attributed
        WHERE run IS NOT NULL AND state <> 'unobserved'
        GROUP BY ALL
    )
    JOIN (SELECT recording_id, gpu_uuid, node FROM rules.coverage JOIN advice.nodes USING (cluster, host)) USING (recording_id, gpu_uuid)
    GROUP BY ALL
    HAVING sum(observed) > 0
), memory AS (
    SELECT gpu_uuid, minute, max(bytes) AS memory_bytes
    FROM (
        SELECT gpu_uuid, epoch_us(ts) // 60000000 AS minute, memory_used_bytes AS bytes FROM evidence.gpu_states
        UNION ALL
        SELECT gpu_uuid, epoch_us(ts) // 60000000, sum(memory_bytes) FROM evidence.gpu_holders GROUP BY recording_id, gpu_uuid, ts
    )
    GROUP BY ALL
), excluded AS (
    -- A run on several GPUs relies on the links between them.
    SELECT service FROM minutes JOIN advice.runs USING (node, run) GROUP BY service, node, run HAVING count(DISTINCT gpu_uuid) > 1
    UNION
    SELECT service FROM advice.totals_by_owner WHERE is_warm
)
SELECT service, node, gpu_uuid, gpu_model, memory_total_bytes, minute, max(busy) AS busy, max(memory_bytes)::BIGINT AS memory_bytes,
       -- A part of a minute can show a peak, but is no evidence of calm.
       max(observed) >= 54 AS is_whole
FROM (FROM minutes WHERE NOT is_carved QUALIFY count(*) OVER (PARTITION BY gpu_uuid, minute) = 1)
JOIN advice.runs USING (node, run)
ANTI JOIN excluded USING (service)
JOIN (SELECT gpu_uuid, max(gpu_model) AS gpu_model, max(memory_total_bytes) AS memory_total_bytes FROM rules.coverage GROUP BY ALL)
    USING (gpu_uuid)
LEFT JOIN memory USING (gpu_uuid, minute)
GROUP BY ALL;

-- With a hundredth to spare, for the minutes at a recording's edges.
CREATE MACRO advice.is_enough(minutes) AS minutes > 0 AND minutes * 60 >= 0.99 * (SELECT min_observed_s FROM advice.options);
