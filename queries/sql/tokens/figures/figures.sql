-- One row per group, with all that is said of it in one cell each: by period, then the dearest model first, and its cheapest card.
CREATE OR REPLACE TABLE tokens.figures AS
SELECT row_number() OVER (
           ORDER BY period_us, sum_of_model DESC NULLS LAST, model, cost_per_million_output_tokens NULLS LAST, group_id
       ) AS place,
       costs.* EXCLUDE (sum_of_model), headroom.* EXCLUDE (group_id) REPLACE (coalesce(headroom_method, 'unknown') AS headroom_method),
       break_even.* EXCLUDE (group_id)
FROM (SELECT *, round(sum(cost) OVER (PARTITION BY period_us, model), 9) AS sum_of_model FROM tokens.costs) AS costs
LEFT JOIN tokens.headroom USING (group_id)
LEFT JOIN tokens.break_even USING (group_id)
ORDER BY place;
