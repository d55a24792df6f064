-- One row per cause, largest first.
SELECT cause, state, sum(gpu_seconds) AS gpu_seconds,
       sum(gpu_seconds) / sum(sum(gpu_seconds)) OVER () AS share,
       if(state = 'idle', sum(gpu_seconds) / sum(sum(gpu_seconds)) OVER (PARTITION BY state), NULL) AS share_of_idle,
       sum(cost) AS cost
FROM rules.sums
GROUP BY cause, state
ORDER BY round(sum(gpu_seconds), 6) DESC, cause
