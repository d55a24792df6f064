-- One row per cool-down: what scaling to zero and letting empty nodes go would have saved together.
WITH parts AS (
    SELECT cool_down_s, freed_seconds, node_seconds, money, unpriced_seconds, doubtful_money, cold_starts,
           if(confidence = 'low', freed_seconds, 0) AS doubtful_seconds
    FROM advice.service_savings
    UNION ALL
    SELECT cool_down_s, empty_seconds, empty_seconds, empty_money, empty_unpriced, 0, 0, 0 FROM advice.node_savings
    UNION ALL
    SELECT cool_down_s, 0, 0, 0, 0, 0, 0, 0 FROM advice.cool_downs
), summed AS (
    SELECT cool_down_s, sum(COLUMNS(* EXCLUDE (cool_down_s))) FROM parts GROUP BY cool_down_s
)
SELECT cool_down_s AS cool_down_seconds, freed_seconds / 3600 AS gpu_hours_freed, node_seconds / 3600 AS node_gpu_hours,
       advice.known(money, node_seconds, unpriced_seconds) AS money_saved, unpriced_seconds / 3600 AS unpriced_hours,
       cold_starts::BIGINT AS cold_starts, doubtful_seconds / 3600 AS low_confidence_gpu_hours,
       advice.known(doubtful_money, node_seconds, unpriced_seconds) AS low_confidence_money
FROM summed AS sums (cool_down_s, freed_seconds, node_seconds, money, unpriced_seconds, doubtful_money, cold_starts, doubtful_seconds)
ORDER BY cool_down_s
