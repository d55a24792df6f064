-- `figures` for a spreadsheet, with the latencies, and the gap as a map from cause to cost per million output tokens.
WITH gaps AS (
    SELECT group_id, map(list(cause ORDER BY cause), list(cost_per_million_output_tokens ORDER BY cause)) AS gap_per_million_output_tokens
    FROM tokens.gaps
    GROUP BY group_id
)
SELECT make_timestamptz(period_us) AS period,
       * EXCLUDE (place, group_id, period_us, metered_seconds, priced_replica_seconds, priced_gpu_seconds, priced_busy_seconds),
       getvariable('whyidle_currency')::VARCHAR AS currency
FROM tokens.figures
LEFT JOIN tokens.percentile_columns_by('tokens.grouped', group_id) USING (group_id)
LEFT JOIN gaps USING (group_id)
ORDER BY place
