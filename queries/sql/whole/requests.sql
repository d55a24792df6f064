-- One row per time in which a run owed an answer to a request for work, or awaited a call made during one.
--
-- A scrape or a health check is no such request: the GPU does not work for it, and it does not wake
-- the feeder. Nor is a message that needs no answer, such as the end of a handshake. It shows by
-- staying open while later requests are served, and by neither being served itself nor awaiting a call of its own.
CREATE TABLE rules.requests AS
WITH asked AS MATERIALIZED (
    SELECT row_number() OVER () AS request, *
    FROM rules.sockets SEMI JOIN rules.ports USING (recording_id, run, resource)
    WHERE kind = 'request'
), calls AS MATERIALIZED (
    FROM rules.sockets SEMI JOIN asked USING (recording_id, run, process) LEFT JOIN rules.roles USING (resource)
    WHERE kind = 'call' AND coalesce(role, 'data') = 'data'
), seconds AS MATERIALIZED (
    SELECT request, recording_id, run, start_us, end_us, unnest(rules.seconds_of(start_us, end_us)) AS second
    FROM asked
), worked AS (
    SELECT request, sum(busy_us) FILTER (work.start_us < seconds.end_us AND work.end_us > seconds.start_us) AS busy_us,
           max(work.end_us) > any_value(seconds.end_us) - 500000 AS ends_with_work
    FROM seconds JOIN rules.port_work AS work USING (recording_id, run, second)
    GROUP BY request
), stalled AS (
    SELECT request, slow.start_us < asked.start_us + 50000 AND slow.end_us > asked.end_us - 50000 AS awaits_its_call
    FROM asked ASOF JOIN (FROM calls WHERE end_us - start_us > 1000000) AS slow
      ON slow.recording_id = asked.recording_id AND slow.process = asked.process AND asked.start_us <= slow.start_us
    WHERE slow.start_us < asked.end_us
), judged AS (
    SELECT asked.*, end_us - start_us AS length_us, busy_us,
           is_answered AND ends_with_work AS was_served, awaits_its_call,
           -- A request that hangs, or whose kernels are too short for NVML, has only these signs.
           stalled.request IS NOT NULL OR (worked.request IS NULL AND (
               request IN (SELECT request FROM seconds SEMI JOIN rules.port_feeders USING (recording_id, run, second))
               OR (length_us > 1000000 AND (recording_id, thread) IN (SELECT (recording_id, thread) FROM rules.feeders))
           )) AS is_for_the_feeder
    FROM asked LEFT JOIN worked USING (request) LEFT JOIN stalled USING (request)
), kept AS MATERIALIZED (
    SELECT recording_id, run, process, thread, kind, resource, is_answered, start_us, end_us
    FROM judged
    WHERE busy_us > 0 OR is_for_the_feeder
    QUALIFY length_us < 2000000 OR was_served OR awaits_its_call OR end_us - 1000000 < coalesce(
        min(end_us) FILTER (length_us > greatest(busy_us / 2, 5000) AND busy_us > 0) OVER (
            PARTITION BY recording_id, run ORDER BY start_us DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), end_us)
)
FROM kept
UNION ALL
SELECT calls.recording_id, run, calls.process, thread, kind, resource, is_answered, calls.start_us, end_us
FROM calls ASOF JOIN (
    SELECT recording_id, process, start_us, max(end_us) OVER (PARTITION BY recording_id, process ORDER BY start_us) AS open_until_us
    FROM kept
) AS opened ON opened.recording_id = calls.recording_id AND opened.process = calls.process AND calls.start_us >= opened.start_us
WHERE calls.start_us < open_until_us;
