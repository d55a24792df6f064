-- `delays` of a server, each split into `no_demand`, `network` for a request's call, and the rest, which
-- passed with a request open.
--
-- What ends a server's waits says little: timers, scrapes and telemetry all do. So the time with no request,
-- and that with a call, are taken out of the feeder's delays, the least telling first. Its own blocking
-- calls, file I/O and driver work stay what they are. Until a request has come, waits for other threads
-- are followed all the same, and `verdicts` judges where they lead.
CREATE OR REPLACE TABLE rules.server_delays AS
WITH ranked AS (
    SELECT *, CASE WHEN waker IS NOT NULL AND NOT is_proven THEN NULL
                   WHEN state = 'outbound_socket' THEN if(in_loop, 2, NULL)
                   WHEN state = 'timer' AND cause = 'sleep' AND NOT in_loop THEN 3
                   WHEN waker IS NOT NULL OR cause IN ('no_demand', 'sleep', 'lock', 'unknown', 'polling') THEN if(is_timed, 2, 1)
                   WHEN cause IN ('cpu', 'gil', 'cpu_contention', 'cpu_throttled') AND spins THEN 4 END AS turn,
           greatest(call_us - sum(if(state = 'outbound_socket' AND NOT in_loop, left_us, 0)) OVER (PARTITION BY question), 0)
               AS others_call_us
    FROM rules.delays JOIN rules.traffic USING (question)
)
SELECT *, if(turn IS NULL, 0, left_us * least(1, greatest(0,
              1 - (sum(left_us) OVER (PARTITION BY question ORDER BY turn NULLS LAST) - quiet_us - others_call_us)
                  / sum(left_us) OVER (PARTITION BY question, turn)
          ))) AS taken_us,
       left_us - taken_us AS open_us,
       others_call_us / greatest(quiet_us + others_call_us, 1) AS call_share,
       -- With no request ever seen, a thread on a CPU may as well be preparing.
       if(turn = 4 AND NOT is_proven, 'low'::rules.confidence, certainty) AS taken_confidence,
       -- A wait that does not say what it is for. Nor does an event loop's, from `/proc`.
       coalesce(waker IS NOT NULL OR cause IN ('sleep', 'no_demand') OR (cause = 'lock' AND confidence = 'low' AND state <> 'file_lock')
                OR (in_loop AND (cause = 'unknown' OR is_by_gauges)), false) AS is_passive
FROM ranked;
