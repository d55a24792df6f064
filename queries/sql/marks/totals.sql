-- One row: how much of the time, and of the idle time, has a mark.
SELECT coalesce(sum(gpu_seconds), 0) AS gpu_seconds,
       coalesce(sum(gpu_seconds) FILTER (mark IS NOT NULL), 0) AS marked_seconds,
       coalesce(sum(gpu_seconds) FILTER (state = 'idle'), 0) AS idle_seconds,
       coalesce(sum(gpu_seconds) FILTER (state = 'idle' AND mark IS NOT NULL), 0) AS marked_idle_seconds,
       sum(cost) AS cost, sum(if(state = 'idle', cost, cost * 0)) AS idle_cost,
       coalesce(sum(unpriced_seconds), 0) / 3600 AS unpriced_hours, coalesce(bool_or(simulated), false) AS simulated
FROM rules.mark_sums
