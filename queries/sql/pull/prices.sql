-- The rows of the price file that price something here. A row with no model says `*`, so that it is never empty.
SELECT coalesce(gpu_model, '*') AS gpu_model, price_per_hour, if(is_per_node, 'node', 'gpu') AS per,
       getvariable('whyidle_currency')::VARCHAR AS currency, instance_type, capacity_type, region,
       instances.stand_in AS instance_id, hosts.stand_in AS host,
       -- A machine in no named cluster is assumed to be in the row's.
       coalesce(clusters.stand_in, if(cluster IS NOT NULL, 'cluster-of-line-' || line, NULL)) AS cluster,
       make_timestamptz(from_us) AS valid_from, make_timestamptz(if(to_us < 253402000000000000, to_us, NULL)) AS valid_to
FROM rules.price_list
CROSS JOIN pull.stand_ins('instance', instance_id) AS instances
CROSS JOIN pull.stand_ins('host', host) AS hosts
LEFT JOIN (FROM pull.patterns WHERE kind = 'cluster') AS clusters ON clusters.pattern = cluster
WHERE line IN (SELECT line FROM rules.price_matches SEMI JOIN pull.recordings USING (recording_id) WHERE price_per_hour IS NOT NULL)
   OR (price_per_hour IS NULL AND line IN (SELECT line FROM rules.price_matches)
       AND EXISTS (FROM rules.price_matches SEMI JOIN pull.recordings USING (recording_id) WHERE price_per_hour IS NOT NULL))
ORDER BY line, instance_id, host, cluster
