-- One row per idle stretch of a run and minute of it in which the run waited for demand.
--
-- A server that waits still runs timers and answers probes, so four fifths of a minute decide.
CREATE TABLE advice.waits AS
WITH long AS MATERIALIZED (
    FROM advice.stretches
    WHERE activity = 'idle' AND run IS NOT NULL AND NOT is_warm
      AND end_s - start_s >= (SELECT min(cool_down_s) FROM advice.cool_downs)
), causes AS (
    SELECT stretch, second // 60 AS minute, sum(gpu_seconds) AS idle,
           sum(if(advice.may_await_demand(cause, source, entries.run), gpu_seconds, 0)) AS waiting,
           sum(if(cause = 'no_demand', gpu_seconds, 0)) AS listening,
           sum(if(confidence = 'low', gpu_seconds, 0)) AS low, sum(if(confidence = 'high', gpu_seconds, 0)) AS high
    FROM (FROM rules.attributed WHERE state = 'idle' AND run IS NOT NULL AND is_at_rest IS NOT FALSE) AS entries
    ASOF JOIN long ON coalesce(mig_uuid, entries.gpu_uuid) = device AND entries.run = long.run AND second >= start_s
    WHERE second < end_s
    GROUP BY ALL
), minutes AS (
    -- While a neighbour keeps a shared GPU wholly busy, no cause is recorded: the rest of the stretch speaks for it.
    SELECT *, coalesce(waiting / idle, sum(waiting) OVER whole / sum(idle) OVER whole, 1) >= 0.8 AS is_waiting,
           coalesce(listening / idle, sum(listening) OVER whole / sum(idle) OVER whole, 0) >= 0.8 AS is_listening
    FROM (SELECT *, unnest(range(start_s // 60, (end_s + 59) // 60)) AS minute FROM long)
    LEFT JOIN causes USING (stretch, minute)
    WINDOW whole AS (PARTITION BY stretch)
)
SELECT node, service, run, gpu_uuid, device, share, is_listening,
       greatest(start_s, minute * 60) AS start_s, least(end_s, minute * 60 + 60) AS end_s,
       CASE WHEN idle IS NULL OR low >= idle / 2 THEN 'low' WHEN high >= idle / 2 THEN 'high' ELSE 'medium' END AS confidence
FROM minutes
WHERE is_waiting;
