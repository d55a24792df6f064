-- One row per payer, category, cause, resource and workload: all that a statement hands out. `whyidle_by`
-- lists the keys to group by, and `names` has a value for each.
--
-- Each entry becomes an integer before it is summed (picoseconds, and 10^-18 of the currency), so that
-- no sum depends on the order or the grouping of its rows.
WITH recorded AS (
    -- What no key names is not even read.
    SELECT rules.if_key('team', team) AS team, rules.if_key('namespace', namespace) AS namespace, rules.if_key('run', run) AS run,
           rules.if_key('user', user_name) AS user_name, rules.if_key('label:', labels) AS labels,
           rules.if_key('cluster', cluster) AS cluster, rules.if_key('host', host) AS host,
           rules.if_key('gpu_model', gpu_model) AS gpu_model,
           workload, state, cause, resource, run IS NOT NULL AS has_run, is_warm_pool, cost IS NOT NULL AS is_priced,
           sum((gpu_seconds * 1e12)::BIGINT) AS time, sum((cost * 1e18)::HUGEINT) AS exact_cost
    FROM rules.priced_blocks
    GROUP BY ALL
), charges AS (
    SELECT CASE WHEN cause = 'unallocated' THEN 'unallocated' WHEN NOT has_run THEN 'owner_unknown' ELSE 'named' END AS kind,
           list_transform(string_split(getvariable('whyidle_by'), ','), lambda key: nullif(CASE key
               WHEN 'team' THEN team WHEN 'namespace' THEN namespace WHEN 'workload' THEN workload WHEN 'run' THEN run
               WHEN 'user' THEN user_name WHEN 'cluster' THEN cluster WHEN 'host' THEN host WHEN 'gpu_model' THEN gpu_model
               ELSE labels[key[len('label:') + 1:]] END, '')) AS names,
           CASE WHEN state = 'idle' AND is_warm_pool THEN 'warm_pool' WHEN cause = 'unallocated' THEN cause ELSE state END AS category,
           cause, resource, workload, meaning, is_priced, time, exact_cost, is_warm_pool IS NULL AS lacks_payer,
           if(resource = 'imported: no kernel evidence', 'For causes, run `whyidle-agent` on these hosts.', advice) AS advice
    FROM recorded LEFT JOIN (SELECT cause, meaning, advice FROM main.causes) USING (cause)
    UNION ALL BY NAME
    SELECT kind, kind AS category,
           coalesce(if(kind = 'no_agent', coalesce(host, instance_id), description), kind) AS cause,
           cost IS NOT NULL AS is_priced, (gpu_seconds * 1e12)::HUGEINT AS time, (cost * 1e18)::HUGEINT AS exact_cost
    FROM rules.extra_charges
)
SELECT kind, names, category, cause, resource, workload, meaning, advice,
       coalesce(sum(time), 0) AS time,
       coalesce(sum(time) FILTER (NOT is_priced), 0) AS unpriced_time,
       coalesce(sum(exact_cost), 0) AS exact_cost,
       bool_or(is_priced) AS is_priced,
       bool_or(lacks_payer) IS NOT TRUE AS has_payers
FROM charges
GROUP BY ALL
