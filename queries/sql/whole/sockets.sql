-- One row per current row of `socket_spans`, with its process and run, except the agent's own scrapes.
--
-- Of the requests that begin on its port as a scrape is sent, it is the last to end before it was read; or the
-- first, if it was given up. One that a server reads later had to queue behind real ones, whose span it may share.
CREATE TABLE rules.sockets AS
WITH spans AS (
    SELECT recording_id, run, process, thread, kind, resource, is_answered, is_collective, spans.start_us, spans.end_us
    FROM (
        SELECT recording_id, thread, kind, resource, epoch_us(ts) AS start_us, epoch_us(max(end_ts)) AS end_us,
               bool_or(is_answered) AS is_answered
        FROM evidence.socket_spans
        GROUP BY recording_id, thread, kind, resource, ts
    ) AS spans
    JOIN rules.threads USING (recording_id, thread)
), scrapes AS (
    -- With a millisecond each way: another recording may have traced what this one scraped.
    SELECT DISTINCT run, 'port ' || port AS resource, epoch_us(asked_ts) - 1000 AS asked_us, epoch_us(ts) + 1000 AS read_us,
           missing IS NOT DISTINCT FROM 'timed out' AS was_given_up
    FROM evidence.server_samples
    JOIN (SELECT recording_id, server, port FROM rules.model_servers) USING (recording_id, server)
    JOIN (SELECT recording_id, server, run FROM rules.server_gpus UNION SELECT recording_id, server, run FROM rules.model_servers)
        USING (recording_id, server)
    WHERE asked_ts IS NOT NULL
), own AS (
    SELECT recording_id, thread, kind, spans.resource, start_us
    FROM spans ASOF JOIN scrapes ON scrapes.run = spans.run AND scrapes.resource = spans.resource AND start_us >= asked_us
    WHERE kind = 'request' AND start_us < asked_us + 50000 AND (end_us <= read_us OR was_given_up)
    QUALIFY row_number() OVER (
        PARTITION BY recording_id, spans.run, spans.resource, asked_us ORDER BY if(was_given_up, start_us, -end_us), thread
    ) = 1
)
FROM spans ANTI JOIN own USING (recording_id, thread, kind, resource, start_us);
