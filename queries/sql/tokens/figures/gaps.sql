-- One row per group and cause of the time that was not busy. With the busy cost they add up to all.
CREATE OR REPLACE TABLE tokens.gaps AS
SELECT group_id, cause, sum(causes.gpu_seconds) AS gpu_seconds, sum(causes.cost) AS cost,
       coalesce(sum(causes.gpu_seconds) FILTER (is_down), 0) AS down_seconds,
       rules.per(1e6 * sum(causes.cost), any_value(priced_output_tokens)) AS cost_per_million_output_tokens,
       rules.per(1e6 * sum(causes.cost), any_value(priced_prompt_tokens + priced_output_tokens)) AS cost_per_million_tokens,
       rules.per(sum(causes.cost), any_value(priced_requests)) AS cost_per_request
FROM rules.served_causes AS causes
JOIN (SELECT line, group_id FROM tokens.grouped) USING (line)
JOIN tokens.costs USING (group_id)
WHERE state <> 'busy'
GROUP BY group_id, cause;
