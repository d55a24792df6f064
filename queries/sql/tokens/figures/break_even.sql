-- One row per group with a cost and token counters, if an API's prices were given: what its tokens would have cost there,
-- and the traffic at which both cost the same, with the same GPUs and the same mix of input and output.
CREATE OR REPLACE TABLE tokens.break_even AS
SELECT group_id,
       (coalesce(priced_prompt_tokens, 0) * input_price + priced_output_tokens * output_price) / 1e6 AS api_cost,
       CASE WHEN abs(cost - api_cost) <= 1e-9 * api_cost THEN 'neither' WHEN cost < api_cost THEN 'self_hosting' ELSE 'api' END AS cheaper,
       rules.per(1e6 * api_cost, priced_output_tokens) AS api_cost_per_million_output_tokens,
       rules.per(cost, api_cost) AS break_even_traffic,
       -- With no traffic there is no mix, and output alone is counted.
       rules.per(1e6 * rules.per(cost, priced_replica_seconds), coalesce(api_cost_per_million_output_tokens, if(api_cost = 0, output_price, NULL)))
           AS break_even_output_tokens_per_second,
       break_even_output_tokens_per_second * coalesce(1 + rules.per(priced_prompt_tokens, priced_output_tokens), 1)
           AS break_even_tokens_per_second,
       if(priced_busy_seconds > 0, break_even_traffic * priced_busy_seconds / priced_gpu_seconds, NULL) AS break_even_busy_share
FROM tokens.costs, tokens.api
WHERE cost IS NOT NULL AND priced_output_tokens IS NOT NULL;
