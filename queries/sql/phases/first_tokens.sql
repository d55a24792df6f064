-- One row per life that serves, or marked a token: when it listened, was first asked, and gave its first token.
--
-- Most servers count tokens only as a request ends, and a scrape comes later still. So the token is
-- dated by the earliest of the scrape, the request's arrival plus the server's own time to first token,
-- and the end of the answer. The job's own mark is exact, unless a token was counted before it.
CREATE OR REPLACE TABLE rules.first_tokens AS
WITH lives AS MATERIALIZED (
    SELECT life, tenures.recording_id, lives.run, lives.start_us AS from_us, lives.end_us AS to_us, held_us
    FROM rules.lives JOIN rules.tenures USING (tenure)
    WHERE is_seen AND held_us IS NOT NULL
), scrapes AS MATERIALIZED (
    SELECT life, recording_id, server, start_us, end_us, output_tokens, running, missing,
           min(end_us) FILTER (missing IS NULL) OVER (PARTITION BY life) AS answers_us
    FROM rules.server_samples JOIN lives USING (recording_id, run)
    WHERE end_us > from_us AND end_us <= to_us + 2000000
), scraped AS MATERIALIZED (
    SELECT life, min(answers_us) AS answers_us, max(end_us) FILTER (missing IS NOT NULL AND end_us < answers_us) AS silent_us,
           min(end_us) FILTER (output_tokens > 0) AS counted_us, arg_min(start_us, end_us) FILTER (output_tokens > 0) AS uncounted_us,
           min(coalesce(start_us, end_us)) FILTER (output_tokens > 0 OR running > 0) AS stirred_us
    FROM scrapes
    GROUP BY life
    HAVING min(answers_us) IS NOT NULL
), latencies AS (
    -- Of several requests, the first has waited longest.
    SELECT life, max((lower_us + coalesce(upper_us, lower_us)) // 2) AS latency_us
    FROM scrapes JOIN scraped USING (life)
    JOIN (SELECT *, epoch_us(ts) AS end_us FROM evidence.server_latencies WHERE metric = 'first_token') USING (recording_id, server, end_us)
    WHERE end_us <= counted_us
    GROUP BY life
), ports AS MATERIALIZED (
    SELECT recording_id, run, port AS resource FROM rules.servers
    UNION
    SELECT recording_id, run, 'port ' || port FROM rules.model_servers SEMI JOIN scrapes USING (recording_id, server)
), listening AS MATERIALIZED (
    SELECT life, min(greatest(start_us, from_us)) AS listens_us, max(least(end_us, to_us)) AS closes_us
    FROM rules.sockets SEMI JOIN ports USING (recording_id, run, resource) JOIN lives USING (recording_id, run)
    WHERE kind = 'listen' AND start_us < to_us AND end_us > from_us
    GROUP BY life
), asked AS (
    -- As in `servers`, a first request accounts for work, or is long. One that brought tokens ended as they were counted.
    SELECT life, min(start_us) AS asked_us, arg_min_null(if(is_answered, end_us, NULL), start_us) AS answered_us
    FROM (SELECT recording_id, run, start_us, end_us, (end_us - 1) // 1000000 AS second FROM rules.requests WHERE kind = 'request')
    JOIN (
        SELECT recording_id, run, start_us, end_us, bool_or(is_answered) AS is_answered FROM rules.sockets WHERE kind = 'request' GROUP BY ALL
    ) USING (recording_id, run, start_us, end_us)
    JOIN lives USING (recording_id, run)
    SEMI JOIN listening USING (life)
    LEFT JOIN scraped USING (life)
    LEFT JOIN (SELECT recording_id, run, second, is_prompted FROM rules.prompts) USING (recording_id, run, second)
    WHERE start_us >= from_us AND start_us < least(to_us, counted_us) AND end_us > coalesce(uncounted_us, 0)
      AND (is_prompted OR end_us - start_us > 200000)
    GROUP BY life
), marked AS (
    SELECT life, min(start_us) AS marked_us
    FROM rules.marks JOIN lives USING (recording_id, run)
    WHERE name = 'first_token' AND start_us > held_us AND start_us <= to_us
    GROUP BY life
)
SELECT life, coalesce(listens_us, (coalesce(silent_us, answers_us) + answers_us) // 2) AS opens_us, closes_us, silent_us,
       coalesce(asked_us, greatest(stirred_us, if(stirred_us IS NULL, NULL, opens_us))) AS request_us,
       CASE WHEN marked_us <= coalesce(counted_us, marked_us) THEN 'mark'
            WHEN counted_us IS NOT NULL THEN 'metrics'
            WHEN answered_us IS NOT NULL THEN 'request' END AS token_source,
       if(token_source = 'mark', marked_us, least(counted_us, asked_us + latency_us, answered_us)) AS token_us
FROM listening FULL JOIN scraped USING (life) FULL JOIN marked USING (life) LEFT JOIN asked USING (life) LEFT JOIN latencies USING (life);
