-- Fills `served`, the table behind the view `serving`. A server that was down made no tokens, which is not NULL.
INSERT INTO rules.served BY NAME
SELECT line, replica, make_timestamptz(minute * 60000000) AS ts, cluster, host, team, namespace, workload, run,
       replicas.server, port, model, gpu_model, currency,
       coalesce(COLUMNS([
           'gpu_seconds', 'busy_seconds', 'unobserved_seconds', 'down_seconds', 'unscraped_seconds', 'metered_seconds'
       ]), 0),
       cost, busy_cost, down_cost, unscraped_cost, energy_joules,
       coalesce(counted_seconds * (upto - before), 0) + coalesce(uncounted_seconds, 0) AS replica_seconds,
       if(has_prompt_tokens AND is_known, coalesce(tokens.portion(prompt_tokens, before, upto), 0), NULL) AS prompt_tokens,
       if(has_output_tokens AND is_known, coalesce(tokens.portion(output_tokens, before, upto), 0), NULL) AS output_tokens,
       if(has_requests AND is_known, coalesce(tokens.portion(requests, before, upto), 0), NULL) AS requests,
       peak_running, peak_waiting, peak_kv_cache_fraction, percentiles.* EXCLUDE (group_id)
FROM (SELECT *, gpu_seconds IS DISTINCT FROM 0 AS is_known FROM tokens.lines)
JOIN tokens.replicas USING (replica)
LEFT JOIN tokens.work USING (replica, minute)
LEFT JOIN tokens.percentile_columns_by('tokens.lines', line) AS percentiles ON group_id = line;
