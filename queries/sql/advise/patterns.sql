-- One row per kind of day: how many of them the evidence covers, and how many it takes to call something recurring.
CREATE TABLE advice.patterns AS
WITH covered AS (
    SELECT DISTINCT date, quarter FROM advice.slots WHERE node IS NOT NULL
)
SELECT days, min_days, weekdays, floor(count(date) / 96 + 0.1)::BIGINT AS observed_days
FROM (VALUES ('daily', 3, [1, 2, 3, 4, 5, 6, 7]), ('weekdays', 3, [1, 2, 3, 4, 5]), ('weekends', 2, [6, 7]))
    AS patterns (days, min_days, weekdays)
LEFT JOIN covered ON list_contains(weekdays, isodow(date))
GROUP BY ALL;
