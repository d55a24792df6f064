-- One row per range of days that is worked on at once: about a million samples, which bounds memory.
WITH days AS (
    SELECT day, sum(sum(size)) OVER (ORDER BY day) // 1000000 AS batch
    FROM (
        SELECT hour // 24 AS day, 1 AS size FROM rules.import_pieces
        UNION ALL
        SELECT epoch_us(ts) // 86400000000, 1 FROM rules.all_samples
    )
    GROUP BY day
)
SELECT min(day) * 86400000000 AS start_us, (max(day) + 1) * 86400000000 AS end_us FROM days GROUP BY batch ORDER BY batch
