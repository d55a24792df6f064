-- One row per GPU, UTC minute, owner, cause and path from the feeder to that cause. Where several
-- paths lead to one thread in a second, the likeliest stands for all.
CREATE VIEW wait_chains AS
WITH summed AS (
    SELECT epoch_us(ts) // 60000000 AS minute, cost IS NULL AS is_unpriced,
           cluster, host, gpu_uuid, team, namespace, workload, run, cause, resource, path, source, confidence,
           if(cause = 'storage', nullif(operation, 'event_loop'), NULL) AS file_operation,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
    FROM rules.priced_blocks
    WHERE path IS NOT NULL
    GROUP BY ALL
)
SELECT make_timestamptz(minute * 60000000) AS ts,
       cluster, host, gpu_uuid, team, namespace, workload, run, cause, resource,
       'feeder ' || array_to_string(path, ' <- ') || ' <- ' || CASE cause
           WHEN 'storage' THEN CASE file_operation WHEN 'fault' THEN 'page fault' WHEN 'lookup' THEN 'look-up'
                                                   ELSE coalesce(file_operation, 'file I/O') END || coalesce(' on ' || resource, '')
           WHEN 'network' THEN 'call' || coalesce(' to ' || resource, '')
           WHEN 'peer_wait' THEN 'another rank' || coalesce(', ' || resource, '')
           WHEN 'no_demand' THEN 'nothing to do' || coalesce(' from ' || resource, '')
           WHEN 'batching' THEN 'requests held for a batch'
           WHEN 'cpu' THEN 'computing'
           WHEN 'gil' THEN 'the GIL' || coalesce(', held by ' || resource, '')
           WHEN 'cpu_contention' THEN 'no free core'
           WHEN 'cpu_throttled' THEN 'CPU quota' || coalesce(' of ' || resource, '')
           WHEN 'memory_pressure' THEN 'memory reclaim'
           WHEN 'vram_alloc' THEN 'allocating device memory'
           WHEN 'driver' THEN 'driver call'
           WHEN 'sleep' THEN 'timer'
           WHEN 'polling' THEN 'polling loop'
           ELSE coalesce(resource, cause) END AS chain,
       path AS threads, source, confidence, gpu_seconds, cost
FROM summed;

COMMENT ON VIEW wait_chains IS 'The threads through which the feeder waited for each cause, summed by minute.';
