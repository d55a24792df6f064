-- One row per UTC minute, server, run, model and GPU model. Priced and unpriced time never share a row.
-- Times, costs and counts add up. Percentiles and ratios are those of the one row.
CREATE VIEW serving AS
SELECT * EXCLUDE (line, replica, metered_seconds),
       rules.per(output_tokens, replica_seconds) AS output_tokens_per_second,
       rules.per(prompt_tokens + output_tokens, replica_seconds) AS tokens_per_second,
       if(unobserved_seconds < 0.999999 * gpu_seconds, busy_seconds / (gpu_seconds - unobserved_seconds), NULL) AS utilization,
       if(utilization IS NULL, NULL, busy_seconds / gpu_seconds) AS busy_share_of_uptime,
       rules.per(1e6 * cost, output_tokens) AS cost_per_million_output_tokens,
       if(busy_seconds > 0, rules.per(1e6 * busy_cost, output_tokens), NULL) AS busy_cost_per_million_output_tokens,
       rules.per(1e6 * cost, prompt_tokens + output_tokens) AS cost_per_million_tokens,
       if(busy_seconds > 0, rules.per(1e6 * busy_cost, prompt_tokens + output_tokens), NULL) AS busy_cost_per_million_tokens,
       rules.per(cost, busy_seconds) AS cost_per_busy_second,
       rules.per(cost, requests) AS cost_per_request,
       rules.per(energy_joules, metered_seconds) AS watts_per_gpu,
       rules.per(watts_per_gpu * gpu_seconds, output_tokens) AS joules_per_output_token,
       rules.per(watts_per_gpu * gpu_seconds, prompt_tokens + output_tokens) AS joules_per_token
FROM rules.served;

COMMENT ON VIEW serving IS 'Each model server''s tokens and requests beside its GPU time, cost, energy and latencies, by minute.';
