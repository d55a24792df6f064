-- One sentence for each assumption that the evidence contradicts.
SELECT DISTINCT '--warm-pool ' || name || ' matches no workload; give WORKLOAD or NAMESPACE/WORKLOAD as the ledger has them'
FROM advice.named_pools
WHERE NOT EXISTS (FROM advice.services WHERE name IN (workload, namespace || '/' || workload))
UNION ALL
SELECT concat_ws('/', namespace, workload) || ' took ' || measured_s || ' s to start, which is longer than --cold-start'
FROM advice.services
WHERE measured_s > cold_start_s AND service IN (SELECT service FROM advice.freed, advice.options WHERE cool_down_s = chosen_s)
UNION ALL
SELECT 'reserved capacity costs the same when it is off, so no money is counted for it'
WHERE EXISTS (FROM rules.machines SEMI JOIN rules.wanted USING (recording_id) WHERE lower(capacity_type) = 'reserved')
UNION ALL
SELECT 'imported time has only a reading now and then, which can miss short work and peaks; confirm this advice with `whyidle-agent`'
WHERE EXISTS (FROM advice.stretches WHERE is_imported AND owner <> 'unknown')
ORDER BY 1
