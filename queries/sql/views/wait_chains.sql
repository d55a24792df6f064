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
       rules.chain(path, cause, resource, file_operation) AS chain,
       path AS threads, source, confidence, gpu_seconds, cost
FROM summed;

COMMENT ON VIEW wait_chains IS 'The threads through which the feeder waited for each cause, summed by minute.';
