-- One row per GPU, cause and resource, with its share of the GPU's last moments and its likeliest wait
-- chain. The causes are in order of size, and each one's rows are together.
WITH summed AS (
    SELECT gpu_uuid, state, if(awaited IS NULL, cause, 'suspected_stall') AS cause, coalesce(awaited, resource) AS resource,
           sum(gpu_seconds) AS seconds, arg_max(confidence, gpu_seconds) AS confidence
    FROM rules.last_seconds
    GROUP BY ALL
), chains AS (
    SELECT gpu_uuid, cause, resource, arg_max(chain, (seconds, chain)) AS wait_chain
    FROM (SELECT gpu_uuid, cause, resource, chain, sum(gpu_seconds) AS seconds FROM wait_chains GROUP BY ALL)
    GROUP BY ALL
), shares AS (
    -- Kernel evidence for a recording that goes on may still come, so it is not called lost.
    SELECT summed.*, wait_chain, seconds / sum(seconds) OVER (PARTITION BY summed.gpu_uuid) AS share,
           is_open AND summed.resource IS NOT DISTINCT FROM 'kernel evidence was lost' AS is_pending
    FROM summed
    JOIN rules.last_moments USING (gpu_uuid)
    LEFT JOIN chains
      ON chains.gpu_uuid = summed.gpu_uuid AND chains.cause = summed.cause AND chains.resource IS NOT DISTINCT FROM summed.resource
)
SELECT gpu_uuid, state, cause, if(is_pending, 'no kernel evidence yet', resource) AS resource, share, confidence,
       if(is_pending, NULL, wait_chain) AS wait_chain, is_pending
FROM shares
ORDER BY gpu_uuid, sum(share) OVER (PARTITION BY gpu_uuid, cause, is_pending) DESC, cause, share DESC, resource
