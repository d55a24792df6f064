-- One row per unbroken stretch of seconds that some recording covers.
SELECT min(start_s) AS start_s, max(end_s) AS end_s
FROM (
    SELECT *, count(*) FILTER (start_s > reach_s) OVER (ORDER BY start_s, end_s) AS span
    FROM (
        SELECT *, max(end_s) OVER (ORDER BY start_s, end_s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reach_s
        FROM (SELECT DISTINCT start_us // 1000000 AS start_s, (end_us - 1) // 1000000 + 1 AS end_s FROM rules.wanted)
    )
)
GROUP BY span
ORDER BY start_s
