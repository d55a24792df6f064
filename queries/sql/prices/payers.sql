-- One row per recording, owner and stretch of time in which its team stays the same. The row without a
-- run stands for the host. It is made again once `blocks` has named the holders that are no runs.
-- `may_tie` is whether the teams file would be in doubt if the owner had time then.
CREATE OR REPLACE TABLE rules.payers AS
WITH recordings AS MATERIALIZED (
    SELECT recording_id, any_value(cluster) AS cluster, any_value(host) AS host, min(recorded_price) AS recorded_price,
           min(start_us) AS start_us, max(end_us) AS end_us
    FROM rules.coverage
    GROUP BY recording_id
), owners AS MATERIALIZED (
    SELECT row_number() OVER () AS owner, recording_id, run, workload, min(first_us) AS first_us, max(last_us) AS last_us
    FROM (
        SELECT recording_id, run, workload, min(second) * 1000000 AS first_us, max(end_second) * 1000000 AS last_us
        FROM rules.blocks GROUP BY ALL
        UNION ALL
        SELECT recording_id, run, workload, greatest(epoch_us(started_at), start_us), least(rules.end_us(ended_at), end_us)
        FROM rules.runs
        JOIN (SELECT recording_id, min(start_us) AS start_us, max(end_us) AS end_us FROM rules.wanted GROUP BY ALL) USING (recording_id)
        UNION ALL
        -- The host, for no time unless `blocks` gives it some.
        SELECT recording_id, NULL, NULL, rules.end_us(NULL::TIMESTAMPTZ), -rules.end_us(NULL::TIMESTAMPTZ) FROM recordings
    )
    GROUP BY recording_id, run, workload
), strangers AS MATERIALIZED (
    SELECT recording_id, run, cluster, host, start_us, end_us
    FROM (SELECT DISTINCT recording_id, run FROM owners ANTI JOIN rules.runs USING (recording_id, run) WHERE run IS NOT NULL)
    JOIN recordings USING (recording_id)
), elsewhere AS (
    -- A run that another recording of the host saw keeps its own labels, and its price if that one has
    -- none. Ids repeat on other hosts.
    SELECT recording_id, run, known_id
    FROM strangers AS here
    JOIN (
        SELECT recording_id AS known_id, run, cluster, host, start_us, end_us FROM rules.runs JOIN recordings USING (recording_id)
    ) AS known USING (cluster, host, run)
    QUALIFY row_number() OVER (
        PARTITION BY recording_id, run ORDER BY least(known.end_us, here.end_us) - greatest(known.start_us, here.start_us) DESC, known_id
    ) = 1
), described AS MATERIALIZED (
    SELECT owners.*, here.cluster, here.host, labels, host_labels, namespace,
           known.recorded_price AS run_price, coalesce(user_name, labels['user']) AS user_name
    FROM owners
    JOIN recordings AS here USING (recording_id)
    LEFT JOIN (
        SELECT recording_id, map(list(key), list(value)) AS host_labels
        FROM (SELECT recording_id, key, arg_max(value, ts) AS value FROM evidence.labels WHERE run IS NULL GROUP BY ALL)
        GROUP BY recording_id
    ) USING (recording_id)
    LEFT JOIN elsewhere USING (recording_id, run)
    LEFT JOIN (FROM rules.runs JOIN recordings USING (recording_id)) AS known
      ON known.recording_id = coalesce(known_id, owners.recording_id) AND known.run = owners.run
), labelled AS (
    SELECT owner, arg_min(value, position) AS labelled_team
    FROM (
        SELECT owner, position,
               coalesce(labels[key], CASE key WHEN 'user' THEN user_name WHEN 'workload' THEN workload END) AS value
        FROM described, rules.team_labels
    )
    WHERE trim(value) <> ''
    GROUP BY owner
), matches AS MATERIALIZED (
    SELECT owner, line, if(run IS NULL, NULL, list.team) AS team, is_warm_pool, from_us, to_us,
           [rules.narrowness(pattern) FOR pattern IN [
               list.workload, label_key || '=' || label_value, list.user_name, list.account, list.namespace, list.host, list.cluster
           ]] AS narrowness,
           [least(part, 1) FOR part IN narrowness] || narrowness || [(coalesce(from_us, to_us) IS NOT NULL)::INTEGER] AS rank
    FROM described JOIN rules.team_list AS list
      ON rules.fits(described.workload, list.workload) AND rules.fits(described.namespace, list.namespace)
     AND rules.fits(coalesce(labels['user'], described.user_name), list.user_name) AND rules.fits(labels['account'], list.account)
     AND rules.fits(described.host, list.host) AND rules.fits(described.cluster, list.cluster)
     AND rules.fits(coalesce(labels, host_labels)[label_key], label_value)
), spans AS MATERIALIZED (
    SELECT owner, cut_us AS start_us,
           coalesce(lead(cut_us) OVER (PARTITION BY owner ORDER BY cut_us), rules.end_us(NULL::TIMESTAMPTZ)) AS end_us
    FROM (
        SELECT owner, -rules.end_us(NULL::TIMESTAMPTZ) AS cut_us FROM matches
        UNION
        SELECT owner, unnest([from_us, to_us]) FROM matches
    )
    WHERE cut_us IS NOT NULL
), answers AS (
    -- The team and the warm pool each go to the narrowest row that speaks of them.
    SELECT owner, start_us, question, min((answer, line)) AS one, max((answer, line)) AS other, list_sum(narrowness) = 0 AS is_default
    FROM (
        SELECT *, unnest(['team', 'warm_pool']) AS question, unnest([team, is_warm_pool::VARCHAR]) AS answer
        FROM spans JOIN matches USING (owner)
        WHERE coalesce(from_us <= start_us, true) AND coalesce(to_us > start_us, true)
    )
    WHERE answer IS NOT NULL
    GROUP BY owner, start_us, question, rank, narrowness
    QUALIFY rank = max(rank) OVER (PARTITION BY owner, start_us, question)
), listed AS (
    SELECT owner, start_us,
           any_value(one[1]) FILTER (question = 'team' AND NOT is_default) AS listed_team,
           any_value(one[1]) FILTER (question = 'team' AND is_default) AS default_team,
           any_value(one[1]) FILTER (question = 'warm_pool') = 'true' AS is_listed_warm,
           min(list_sort([one[2], other[2]])) FILTER (one[1] <> other[1]) AS tied_lines
    FROM answers
    GROUP BY owner, start_us
)
SELECT recording_id, run, workload, coalesce(start_us, -rules.end_us(NULL::TIMESTAMPTZ)) AS start_us,
       coalesce(end_us, rules.end_us(NULL::TIMESTAMPTZ)) AS end_us, namespace, labels, user_name, run_price,
       coalesce(listed_team, labelled_team, default_team) AS team,
       coalesce(is_listed_warm, lower(coalesce(labels, host_labels)['whyidle/warm-pool']) IN ('true', 'yes', '1'), false) AS is_warm_pool,
       if(greatest(start_us, first_us) < least(end_us, last_us), tied_lines, NULL) AS tied_lines,
       listed.tied_lines IS NOT NULL AS may_tie, coalesce(run, host) AS name
FROM described
LEFT JOIN spans USING (owner)
LEFT JOIN labelled USING (owner)
LEFT JOIN listed USING (owner, start_us);
