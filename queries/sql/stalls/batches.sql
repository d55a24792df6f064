-- One row per range of hours that is searched at once: about half a million readings, which bounds memory. A sample belongs
-- to the range in which it starts, and the last ends at `reach_us`. A range in which no GPU was pegged has no row.
WITH hours AS (
    SELECT hour, max(end_us) AS reach_us, sum(count(*)) OVER (ORDER BY hour) // 500000 AS batch
    FROM (
        SELECT start_us // 3600000000 AS hour, end_us FROM rules.pegged
        UNION ALL
        SELECT epoch_us(ts) // 3600000000, NULL FROM evidence.gpu_states
    )
    GROUP BY hour
)
SELECT min(hour) * 3600000000 AS start_us, (max(hour) + 1) * 3600000000 AS end_us, max(reach_us) AS reach_us
FROM hours
GROUP BY batch
HAVING max(reach_us) IS NOT NULL
ORDER BY batch
