-- One row per hour of the week, in the session's time zone, that has any time. Monday is 0.
SELECT (isodow(ts) - 1)::INTEGER AS day, hour(ts)::INTEGER AS hour,
       sum(busy) AS busy_seconds, sum(idle) AS idle_seconds, sum(spent) AS idle_cost
FROM (
    SELECT ts, sum(if(state = 'busy', gpu_seconds, 0)) AS busy, sum(if(state = 'idle', gpu_seconds, 0)) AS idle,
           sum(if(state = 'idle', cost, cost * 0)) AS spent
    -- Every zone's hours begin on a quarter of UTC's.
    FROM rules.ledger_by(900000000)
    GROUP BY ts
)
GROUP BY ALL
ORDER BY day, hour
