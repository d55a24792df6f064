-- One row per run that is a server: from when to when, and on which port. It is decided once for the
-- whole run.
--
-- A run with a port is a server unless its GPUs keep working with no request open, as those of a
-- trainer with a metrics port do. It is ready when it listens and has finished loading and warming
-- up, that is, at its last such activity before the first request. If that request had to wait for the
-- model, nothing is `batching` until it is answered.
CREATE TABLE rules.servers AS
WITH asked AS (
    -- A scrape can meet GPU work or a wake-up by chance. A first request accounts for work, or is long.
    SELECT recording_id, run, resource, sum(end_us - start_us) AS open_us,
           min((start_us, end_us)) FILTER (is_prompted OR role = 'demand' OR end_us - start_us > 200000) AS first_span,
           -- Jupyter reads its cells in ZeroMQ's threads.
           bool_or(starts_with(name, 'ZMQbg/')) AS is_zeromq
    FROM (SELECT *, (end_us - 1) // 1000000 AS second FROM rules.requests)
    LEFT JOIN rules.prompts USING (recording_id, run, second)
    LEFT JOIN rules.roles USING (resource)
    LEFT JOIN (SELECT recording_id, thread, name FROM rules.threads) USING (recording_id, thread)
    WHERE kind = 'request'
    GROUP BY ALL
), listening AS MATERIALIZED (
    SELECT *, coalesce(first_us, end_us - 3000000) AS startup_until_us
    FROM (
        SELECT recording_id, run, min(start_us) AS start_us, max(end_us) AS end_us, bool_or(is_declared) AS is_declared,
               count(*) >= 5 AND coalesce(bool_or(is_zeromq), false) AS is_notebook,
               min(first_span)[1] AS first_us, min(first_span)[2] AS first_end_us,
               first(resource ORDER BY is_declared DESC, open_us DESC NULLS LAST, requests DESC, length(resource), resource) AS port
        FROM rules.ports LEFT JOIN asked USING (recording_id, run, resource)
        GROUP BY ALL
    )
), trainers AS (
    SELECT recording_id, run
    FROM (
        SELECT *, max(is_prompted) OVER (PARTITION BY recording_id, run ORDER BY second) AS has_served
        FROM rules.prompts JOIN listening USING (recording_id, run)
        WHERE second >= start_us // 1000000
    )
    GROUP BY ALL
    -- A long warm-up is forgiven once requests account for the work that follows it.
    HAVING count_if(is_unprompted) >= 3
       AND (count_if(is_prompted) < 3 OR 4 * count_if(has_served AND is_unprompted) > count_if(is_prompted))
), startup AS (
    SELECT recording_id, run, max(at_us) AS ready_us
    FROM (
        SELECT recording_id, run, end_us AS at_us, false AS needs_no_request
        FROM rules.port_work SEMI JOIN (FROM rules.prompts WHERE is_unprompted) USING (recording_id, run, second)
        UNION ALL
        SELECT recording_id, run, (second + 1) * 1000000, false
        FROM rules.growth JOIN rules.ranks USING (recording_id, process)
        UNION ALL
        -- A feeder that other threads keep supplying, though no request ever comes, is preparing.
        SELECT recording_id, run, (second + 1) * 1000000, true FROM rules.port_feeders WHERE short_waits_us > 500000
    ) JOIN listening USING (recording_id, run)
    WHERE at_us <= startup_until_us AND NOT (needs_no_request AND first_us IS NOT NULL)
    GROUP BY ALL
), late AS (
    -- The first request waited over a second for any work, or for device memory to be allocated.
    SELECT recording_id, run, true AS is_late
    FROM listening JOIN (SELECT recording_id, run, end_us AS at_us FROM rules.port_work) USING (recording_id, run)
    WHERE at_us > first_us
    GROUP BY recording_id, run, first_us
    HAVING min(at_us) > first_us + 1000000
    UNION
    SELECT recording_id, run, true
    FROM rules.growth JOIN rules.ranks USING (recording_id, process) JOIN listening USING (recording_id, run)
    WHERE second * 1000000 BETWEEN first_us + 1000000 AND first_end_us
), ready AS MATERIALIZED (
    SELECT recording_id, run, port, is_declared, first_us, end_us,
           -- One that was then late for longer than it had seemed ready never was.
           greatest(start_us, ready_us, if(is_late AND first_end_us - first_us > first_us - greatest(start_us, ready_us), first_us, NULL))
               AS start_us,
           CASE WHEN is_notebook THEN NULL WHEN is_late THEN first_end_us ELSE first_us // 1000000 * 1000000 END AS batches_from_us
    FROM listening LEFT JOIN startup USING (recording_id, run) LEFT JOIN late USING (recording_id, run)
    WHERE is_declared OR (recording_id, run) NOT IN (SELECT (recording_id, run) FROM trainers)
), resting AS (
    -- A feeder that ever blocks for long does not spin while it is idle, so its time on a CPU is work.
    SELECT recording_id, run
    FROM (
        SELECT recording_id, thread, state, epoch_us(ts) AS from_us, from_us + duration_us AS to_us FROM evidence.thread_sums
        UNION ALL
        SELECT recording_id, thread, state, start_us, end_us FROM rules.spans
    )
    JOIN (SELECT recording_id, thread, run FROM rules.feeders JOIN rules.ranks USING (recording_id, process))
        USING (recording_id, thread)
    JOIN ready USING (recording_id, run)
    WHERE state NOT IN ('running', 'runnable', 'throttled', 'gil')
    GROUP BY recording_id, run, start_us, end_us
    HAVING sum(rules.overlap_us(from_us, to_us, start_us, end_us)) > least((end_us - start_us) / 5, 10000000)
    UNION
    -- Nor does a crew, which is off duty instead.
    SELECT recording_id, run FROM rules.feeders JOIN rules.ranks USING (recording_id, process) WHERE thread < 0
)
SELECT recording_id, run, port, is_declared, start_us, end_us, first_us, batches_from_us,
       resting.run IS NULL AS spins, is_declared OR first_us IS NOT NULL AS is_proven,
       if(is_proven, 'high', 'medium')::rules.confidence AS confidence
FROM ready LEFT JOIN resting USING (recording_id, run);
