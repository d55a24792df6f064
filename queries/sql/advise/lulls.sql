-- One row per gang and unbroken time in which it has runs, and all of them wait for demand.
CREATE TABLE advice.lulls AS
WITH steps AS (
    SELECT service, gang, at_s, sum(if(kind = 'held', step, 0)) AS held, sum(if(kind = 'waiting', step, 0)) AS waiting
    FROM (SELECT service, gang, kind, unnest([start_s, end_s]) AS at_s, unnest([1, -1]) AS step FROM advice.spans WHERE service IS NOT NULL)
    GROUP BY ALL
), levels AS (
    SELECT service, gang, at_s, sum(held) OVER in_order > 0 AS is_present,
           is_present AND sum(held - waiting) OVER in_order = 0 AS is_lull
    FROM steps
    WINDOW in_order AS (PARTITION BY gang ORDER BY at_s)
), changes AS (
    FROM levels QUALIFY is_lull <> lag(is_lull, 1, false) OVER (PARTITION BY gang ORDER BY at_s)
)
SELECT service, gang, at_s AS start_s, lead(at_s) OVER in_order AS end_s,
       -- One that has gone by itself, or never works again, needs no cold start.
       lead(is_present) OVER in_order AND end_s <= coalesce(last_work_s, 0) AS is_woken
FROM changes LEFT JOIN (SELECT gang, max(last_work_s) AS last_work_s FROM advice.starts GROUP BY gang) USING (gang)
WINDOW in_order AS (PARTITION BY gang ORDER BY at_s)
QUALIFY is_lull;
