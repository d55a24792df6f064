-- One row per run that held a GPU on this run's host, and that this run called; with the time that it waited.
--
-- Either the recorder tied the call to a server, or another run listened on the loopback port that this one
-- waited on. A pod has a loopback of its own, and where requests are traced the listener must have had one.
WITH own AS MATERIALIZED (
    SELECT recording_id, cluster, host, kind, epoch_us(started_at) AS from_us, least(rules.end_us(ended_at), end_us) AS to_us
    FROM rules.runs JOIN (SELECT DISTINCT recording_id, cluster, host, end_us FROM rules.coverage) USING (recording_id)
    WHERE run = getvariable('whyidle_job')
), threads AS MATERIALIZED (
    SELECT recording_id, thread FROM rules.threads WHERE run = getvariable('whyidle_job')
), waits AS MATERIALIZED (
    SELECT recording_id, resource AS peer, epoch_us(ts) // 1000000 AS second, duration_us
    FROM evidence.thread_sums SEMI JOIN threads USING (recording_id, thread)
    WHERE state = 'outbound_socket'
    UNION ALL
    SELECT recording_id, resource, unnest(rules.seconds_of(start_us, end_us)) AS second, rules.part_in(second, start_us, end_us)
    FROM (
        SELECT recording_id, resource, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us
        FROM evidence.thread_spans SEMI JOIN threads USING (recording_id, thread)
        WHERE state = 'outbound_socket'
        QUALIFY row_number() OVER (PARTITION BY recording_id, thread, ts ORDER BY is_open, end_ts DESC) = 1
    )
), listeners AS MATERIALIZED (
    SELECT recording_id, run, resource, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, kind = 'request' AS is_request
    FROM evidence.socket_spans JOIN rules.threads USING (recording_id, thread)
    WHERE kind IN ('listen', 'request')
), peers AS (
    SELECT DISTINCT recording_id, peer, 'port ' || regexp_extract(peer, '\d+$') AS resource
    FROM waits
    WHERE regexp_matches(peer, '^(127\.|0\.0\.0\.0:|\[::1?\]:)')
), listening AS (
    SELECT own.recording_id, peer, listeners.run, source = 'ebpf' AS is_traced, count(*) FILTER (is_request) AS requests
    FROM own JOIN peers USING (recording_id) JOIN listeners USING (resource)
    JOIN (SELECT DISTINCT recording_id, cluster, host, source FROM rules.coverage) AS there
      ON there.recording_id = listeners.recording_id AND there.cluster = own.cluster AND there.host = own.host
    WHERE start_us < to_us AND end_us > from_us AND kind <> 'pod'
    GROUP BY own.recording_id, peer, listeners.run, is_traced
    QUALIFY NOT bool_or(listeners.run = getvariable('whyidle_job')) OVER (PARTITION BY own.recording_id, peer)
), candidates AS (
    SELECT recording_id, peer, server_gpus.run, kind, 0 AS requests, true AS is_tied
    FROM rules.model_servers JOIN rules.server_gpus USING (recording_id, server)
    WHERE caller = getvariable('whyidle_job')
    UNION ALL
    SELECT recording_id, peer, run, NULL, requests, false
    FROM listening
    WHERE (requests > 0 OR NOT is_traced) AND run IN (SELECT run FROM rules.holds)
), called AS MATERIALIZED (
    -- The workers of a server outside any run are each a run of their own.
    FROM candidates
    WHERE run <> getvariable('whyidle_job')
    QUALIFY rank() OVER (PARTITION BY recording_id, peer ORDER BY is_tied DESC, requests DESC, if(is_tied, NULL, run)) = 1
), waited AS (
    -- Several threads can wait at once, but not for longer than the run lived.
    SELECT peer, sum(waited_us) / 1e6 AS waited_seconds
    FROM (
        SELECT peer, least(sum(duration_us), rules.part_in(second, from_us, to_us)) AS waited_us
        FROM waits JOIN own USING (recording_id), rules.scope
        WHERE second * 1000000 >= coalesce(since_us - 999999, 0) AND (until_us IS NULL OR second * 1000000 < until_us)
        GROUP BY recording_id, peer, second, from_us, to_us
    )
    GROUP BY peer
), stays AS (
    SELECT cluster, host, greatest(min(from_us), min(since_us)) AS from_us, least(max(to_us), min(until_us)) AS to_us
    FROM own, rules.scope
    GROUP BY cluster, host
), summed AS (
    SELECT run, cluster, host, arg_max(peer, (coalesce(waited_seconds, 0), peer)) AS peer, max(kind) AS kind,
           sum(waited_seconds) AS waited_seconds
    FROM (SELECT DISTINCT run, cluster, host, peer, called.kind FROM called JOIN own USING (recording_id)) LEFT JOIN waited USING (peer)
    GROUP BY run, cluster, host
)
FROM summed JOIN stays USING (cluster, host)
WHERE from_us < to_us
ORDER BY max(waited_seconds) OVER (PARTITION BY host, peer) DESC NULLS LAST, peer, host, run
