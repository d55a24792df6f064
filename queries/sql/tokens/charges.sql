-- One row per replica, piece, minute, owner and cause: its part of the ledger's time, cost and energy.
--
-- Replicas that share a run's device split its busy time by their tokens in that minute, or by their requests if one
-- counts no tokens. They split the rest equally, and the busy time too where their work is unknown or none.
--
-- A spell that was not scraped is `quiet` if all its GPU time was idle: no token can have been missed in it.
CREATE TABLE tokens.charges AS
WITH seated AS (
    FROM rules.priced_blocks SEMI JOIN tokens.tenants USING (run)
), seconds AS (
    SELECT recording_id, gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, second, second // 3600 AS hour,
           if(source = 'import', second // 60 * 60, second) AS metered_second,
           team, namespace, workload, run, gpu_model, currency, state, cause, gpu_seconds * portion AS gpu_seconds, cost * portion AS cost,
           greatest(second * 1000000, wanted.start_us) AS from_us, least(end_second * 1000000, wanted.end_us) AS to_us
    FROM rules.evenly('seated') JOIN rules.wanted USING (recording_id, gpu_uuid)
), hourly AS (
    -- A server that restarts all day has many pieces, and a second need be tried only against its hour's.
    SELECT DISTINCT piece, device, run, start_us, end_us,
           unnest(range(greatest(start_us, first_us) // 3600000000, least(end_us, last_us) // 3600000000 + 1)) AS hour
    FROM tokens.tenants, (SELECT min(start_us) AS first_us, max(end_us) AS last_us FROM rules.wanted)
), cut AS (
    SELECT *, rules.overlap_us(start_us, end_us, from_us, to_us) / (to_us - from_us) AS part
    FROM seconds
    JOIN hourly USING (device, run, hour)
    LEFT JOIN tokens.power USING (recording_id, gpu_uuid, metered_second)
    WHERE start_us < to_us AND end_us > from_us
), minutes AS (
    SELECT row_number() OVER () AS entry, *
    FROM (
        SELECT piece, second // 60 AS minute, team, namespace, workload, gpu_model, currency, state, cause,
               cost IS NULL AS is_unpriced, min(greatest(from_us, start_us)) AS first_us, max(least(to_us, end_us)) AS last_us,
               sum(gpu_seconds * part) AS all_seconds, sum(cost * part) AS all_cost, sum(gpu_seconds * part * watts) AS joules,
               sum(gpu_seconds * part) FILTER (watts IS NOT NULL) AS metered
        FROM cut
        GROUP BY ALL
    )
), judged AS (
    SELECT * REPLACE (
        if(status = 'unscraped' AND bool_and(state = 'idle') OVER (PARTITION BY replica, spell_us), 'quiet', status) AS status
    )
    FROM minutes JOIN tokens.tenants USING (piece)
), weighed AS (
    SELECT *, CASE WHEN state <> 'busy' OR bool_or(status = 'unscraped') OVER sharers THEN 0
                   WHEN status = 'down' THEN 0
                   WHEN bool_and(has_output_tokens) OVER sharers THEN coalesce(prompt_tokens, 0) + coalesce(output_tokens, 0)
                   WHEN bool_and(has_requests) OVER sharers THEN coalesce(requests, 0)
                   ELSE 0 END AS weight
    FROM judged JOIN tokens.replicas USING (replica) LEFT JOIN tokens.work USING (replica, minute)
    WINDOW sharers AS (PARTITION BY entry)
), shared AS (
    SELECT *, coalesce(weight / nullif(sum(weight) OVER sharers, 0), 1 / count(*) OVER sharers) AS share
    FROM weighed
    WINDOW sharers AS (PARTITION BY entry)
)
SELECT replica, minute, piece, device, team, namespace, workload, run, gpu_model, currency, is_unpriced, status, state, cause,
       status = 'down' AS is_down, first_us, last_us,
       all_seconds * share AS gpu_seconds, all_cost * share AS cost, joules * share AS energy_joules, metered * share AS metered_seconds
FROM shared
WHERE share > 0;
