-- One row: all the servers together.
SELECT (SELECT min(start_us) FROM rules.wanted) AS start_us, (SELECT max(end_us) FROM rules.wanted) AS end_us,
       count(DISTINCT address) AS servers, sum(gpu_seconds) AS gpu_seconds, sum(busy_seconds) AS busy_seconds,
       sum(cost) AS cost, sum(busy_cost) AS busy_cost,
       sum(prompt_tokens) AS prompt_tokens, sum(output_tokens) AS output_tokens, sum(requests) AS requests,
       sum(if(cost IS NULL, gpu_seconds, 0)) / 3600 AS unpriced_hours,
       sum(unscraped_seconds) AS unscraped_seconds, sum(unscraped_cost) AS unscraped_cost,
       coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated
FROM rules.served JOIN (SELECT replica, address FROM tokens.replicas) USING (replica)
