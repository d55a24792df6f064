-- How did use and cost change from day to day? Days are those of --tz.
SELECT ts::DATE AS day,
       sum(gpu_seconds) / 3600 AS gpu_hours,
       round(100 * sum(if(state = 'busy', gpu_seconds, 0)) / sum(gpu_seconds) FILTER (state <> 'unobserved'), 1) AS busy_percent,
       sum(cost) AS cost,
       sum(if(state = 'idle', cost, cost * 0)) AS idle_cost
FROM ledger
GROUP BY day
ORDER BY day;
