-- One sentence for each thing that made the evidence poorer.
SELECT DISTINCT if(source = 'proc', 'a recording''s causes are estimated from /proc', 'a recording has no causes')
    || ', because ' || degraded AS caveat
FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id)
WHERE degraded IS NOT NULL
UNION ALL
SELECT detail || if(sum(count) > 1, ' (' || sum(count) || ' times)', '')
FROM evidence.events SEMI JOIN rules.wanted USING (recording_id)
GROUP BY detail
UNION ALL
SELECT DISTINCT 'the price file has no row for ' || coalesce(gpu_model, 'a GPU without a name')
FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid) ANTI JOIN rules.gpu_prices USING (gpu_model)
WHERE EXISTS (FROM rules.price_list)
ORDER BY 1
