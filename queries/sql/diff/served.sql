-- One row per model that was scraped, and one for all of them. The rates are those of `whyidle tokens`.
SELECT grouping(name) = 1 AS is_total, coalesce(name, '') AS model,
       sum(output_tokens) AS output_tokens,
       sum(output_tokens) / nullif(sum(replica_seconds), 0) AS output_tokens_per_second,
       sum(output_tokens) / nullif(sum(gpu_seconds), 0) AS output_tokens_per_gpu_second,
       1e6 * sum(cost) / nullif(sum(output_tokens) FILTER (cost IS NOT NULL), 0) AS cost_per_million_output_tokens
FROM (SELECT * EXCLUDE (model), coalesce(model, workload, 'unknown') AS name FROM serving)
WHERE rules.is_compared(run, workload, team)
GROUP BY ROLLUP (name)
