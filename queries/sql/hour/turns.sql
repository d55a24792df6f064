-- One row per GPU and run of seconds in which nothing about its owners changes. The first, `second`, stands for all.
CREATE OR REPLACE TABLE rules.turns AS
SELECT gpu_uuid, second, lead(second, 1, rules.hour_end_us() // 1000000) OVER (PARTITION BY gpu_uuid ORDER BY second) AS end_second
FROM (
    FROM rules.changes WHERE rules.is_in_hour(second * 1000000, (second + 1) * 1000000)
    UNION
    SELECT gpu_uuid, rules.hour_start_us() // 1000000 FROM rules.coverage
);
