-- One row per workload or node, kind of day and window of an hour or more whose every quarter was quiet on
-- four days in five. A window across midnight ends before it starts.
CREATE TABLE advice.windows AS
WITH quarters AS (
    SELECT service, node, days, quarter, count(*) AS observed_days, count(*) FILTER (is_quiet) AS quiet_days
    FROM advice.slots JOIN advice.patterns ON list_contains(weekdays, isodow(date))
    GROUP BY service, node, days, quarter, min_days
    HAVING count(*) >= min_days AND avg(is_quiet::INTEGER) >= 0.8
       -- Five quiet weekdays say nothing of the weekend.
       AND (days <> 'daily' OR (avg(is_quiet::INTEGER) FILTER (isodow(date) >= 6) > 0.5
                                AND avg(is_quiet::INTEGER) FILTER (isodow(date) < 6) > 0.5))
), runs AS (
    SELECT *, quarter - row_number() OVER (PARTITION BY service, node, days ORDER BY quarter) AS run FROM quarters
), joined AS (
    SELECT * REPLACE (if(run = max(run) OVER day AND min(quarter) OVER day = 0 AND max(quarter) OVER day = 95, min(run) OVER day, run) AS run),
           run = max(run) OVER day AS is_late
    FROM runs
    WINDOW day AS (PARTITION BY service, node, days)
), windows AS (
    SELECT service, node, days, list(quarter) AS quarters, coalesce(min(quarter) FILTER (is_late), min(quarter)) AS first_quarter,
           min(observed_days) AS observed_days, min(quiet_days) AS quiet_days, sum(observed_days - quiet_days)::BIGINT AS busy_quarters
    FROM joined
    GROUP BY service, node, days, run
    HAVING count(*) >= 4
)
FROM windows
WHERE days = 'daily' OR NOT EXISTS (
    FROM windows AS daily
    WHERE daily.days = 'daily' AND daily.service IS NOT DISTINCT FROM windows.service AND daily.node IS NOT DISTINCT FROM windows.node
      AND list_has_all(daily.quarters, windows.quarters)
);
