-- One row per group: its sums, and the ratios of those. Money is divided only by the work of time that has a price.
CREATE OR REPLACE TABLE tokens.costs AS
WITH sums AS (
    SELECT group_id, model, gpu_model, server, cluster, host, team, namespace, workload, run, period_us,
           count(DISTINCT address) AS servers,
           sum(COLUMNS([
               'replica_seconds', 'gpu_seconds', 'busy_seconds', 'unobserved_seconds', 'down_seconds', 'unscraped_seconds', 'cost',
               'busy_cost', 'down_cost', 'unscraped_cost', 'prompt_tokens', 'output_tokens', 'requests', 'energy_joules', 'metered_seconds'
           ])),
           sum(COLUMNS(['replica_seconds', 'gpu_seconds', 'busy_seconds', 'prompt_tokens', 'output_tokens', 'requests']))
               FILTER (grouped.cost IS NOT NULL) AS "priced_\0",
           sum(COLUMNS(['replica_seconds', 'prompt_tokens', 'output_tokens'])) FILTER (grouped.gpu_seconds > 0) AS "tied_\0"
    FROM tokens.grouped JOIN (SELECT replica, address FROM tokens.replicas) USING (replica)
    GROUP BY group_id, model, gpu_model, server, cluster, host, team, namespace, workload, run, period_us
)
SELECT * EXCLUDE (tied_replica_seconds, tied_prompt_tokens, tied_output_tokens),
       (gpu_seconds - coalesce(priced_gpu_seconds, 0)) / 3600 AS unpriced_hours,
       coalesce(gpu_model ILIKE '%simulated%', false) AS simulated,
       rules.per(gpu_seconds, tied_replica_seconds) AS gpus_per_server,
       rules.per(cost * 3600, priced_gpu_seconds) AS price_per_gpu_hour,
       rules.per(output_tokens, replica_seconds) AS output_tokens_per_second,
       rules.per(tied_output_tokens, gpu_seconds) AS output_tokens_per_gpu_second,
       rules.per(prompt_tokens + output_tokens, replica_seconds) AS tokens_per_second,
       rules.per(requests, replica_seconds) AS requests_per_second,
       rules.per(busy_seconds, if(unobserved_seconds < 0.999999 * gpu_seconds, gpu_seconds - unobserved_seconds, 0)) AS utilization,
       if(utilization IS NULL, NULL, busy_seconds / gpu_seconds) AS busy_share_of_uptime,
       rules.per(1e6 * cost, priced_output_tokens) AS cost_per_million_output_tokens,
       rules.per(1e6 * cost, priced_prompt_tokens + priced_output_tokens) AS cost_per_million_tokens,
       -- Tokens took some busy time, though none was seen.
       if(priced_busy_seconds > 0, rules.per(1e6 * busy_cost, priced_output_tokens), NULL) AS busy_cost_per_million_output_tokens,
       if(priced_busy_seconds > 0, rules.per(1e6 * busy_cost, priced_prompt_tokens + priced_output_tokens), NULL) AS busy_cost_per_million_tokens,
       rules.per(cost, priced_busy_seconds) AS cost_per_busy_second,
       rules.per(cost, priced_requests) AS cost_per_request,
       rules.per(energy_joules, metered_seconds) AS watts_per_gpu,
       rules.per(watts_per_gpu * gpu_seconds, tied_output_tokens) AS joules_per_output_token,
       rules.per(watts_per_gpu * gpu_seconds, tied_prompt_tokens + tied_output_tokens) AS joules_per_token
FROM sums;
