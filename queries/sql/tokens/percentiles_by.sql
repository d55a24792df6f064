-- One row per metric and value of `key`, a column of a table of lines. A percentile lies in its bucket as if that were
-- evenly filled; in the last bucket, which has no end, it is the lower bound.
CREATE MACRO tokens.percentiles_by(source, key) AS TABLE
WITH buckets AS (
    SELECT key AS group_id, metric, lower_seconds, upper_seconds, sum(count) AS size
    FROM rules.served_latencies JOIN query_table(source) USING (line)
    GROUP BY ALL
), piled AS (
    SELECT *, sum(size) OVER whole AS total, sum(size) OVER (whole ORDER BY upper_seconds NULLS LAST, lower_seconds) AS upto,
           coalesce(bool_or(lower_seconds = upper_seconds AND lower_seconds > 0) OVER whole, false) AS has_means
    FROM buckets
    WINDOW whole AS (PARTITION BY group_id, metric)
), found AS (
    SELECT group_id, metric, total, has_means, percent, upper_seconds IS NULL AS is_open,
           lower_seconds + coalesce(upper_seconds - lower_seconds, 0) * least(1, 1 - (upto - total * percent / 100) / size) AS seconds
    FROM piled, (VALUES (50), (95), (99)) AS asked (percent)
    -- Parts of a count need not add up to the last digit.
    WHERE upto >= total * (percent / 100 - 1e-12)
    QUALIFY row_number() OVER (PARTITION BY group_id, metric, percent ORDER BY upto) = 1
)
SELECT group_id, metric, total AS count, has_means AS is_of_means,
       min(seconds) FILTER (percent = 50) AS p50_seconds,
       min(seconds) FILTER (percent = 95) AS p95_seconds,
       min(seconds) FILTER (percent = 99) AS p99_seconds,
       min(seconds) FILTER (is_open) AS open_from_seconds
FROM found
GROUP BY ALL;

-- The same with one row per value, and columns such as `first_token_p95_seconds`.
CREATE MACRO tokens.percentile_columns_by(source, key) AS TABLE
FROM (SELECT group_id, metric, p50_seconds, p95_seconds, p99_seconds FROM tokens.percentiles_by(source, key))
PIVOT (
    min(p50_seconds) AS p50_seconds, min(p95_seconds) AS p95_seconds, min(p99_seconds) AS p99_seconds
    FOR metric IN ('first_token', 'inter_token', 'request')
);
