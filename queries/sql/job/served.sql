-- One row per model whose work was counted. With no tokens or no price there is no cost per token.
SELECT model, min(server) AS server, sum(prompt_tokens) AS prompt_tokens, sum(output_tokens) AS output_tokens,
       sum(requests) AS requests,
       1e6 * sum(cost) / nullif(sum(output_tokens) FILTER (cost IS NOT NULL), 0) AS cost_per_million_output_tokens,
       1e6 * sum(cost) / nullif(sum(prompt_tokens + output_tokens) FILTER (cost IS NOT NULL), 0) AS cost_per_million_tokens
FROM serving
WHERE run IN (FROM rules.chosen_runs)
GROUP BY model
HAVING count(coalesce(output_tokens, prompt_tokens, requests)) > 0
ORDER BY 4 DESC NULLS LAST, model
