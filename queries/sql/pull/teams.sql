-- The rows of the teams file. One that selects everything says `*`, so that it is not empty.
SELECT team, coalesce(workloads.stand_in, '*') AS workload, users.stand_in AS "user", accounts.stand_in AS account,
       namespaces.stand_in AS namespace, hosts.stand_in AS host, clusters.stand_in AS cluster,
       coalesce(keys.pseudonym, label_key) || '=' || labels.stand_in AS label, is_warm_pool AS warm_pool,
       make_timestamptz(from_us) AS valid_from, make_timestamptz(if(to_us < 253402000000000000, to_us, NULL)) AS valid_to
FROM rules.team_list
CROSS JOIN pull.stand_ins('name', workload) AS workloads
CROSS JOIN pull.stand_ins('name', user_name) AS users
CROSS JOIN pull.stand_ins('name', account) AS accounts
CROSS JOIN pull.stand_ins('name', namespace) AS namespaces
CROSS JOIN pull.stand_ins('name', label_value) AS labels
CROSS JOIN pull.stand_ins('host', host) AS hosts
CROSS JOIN pull.stand_ins('cluster', cluster) AS clusters
LEFT JOIN (FROM pull.pseudonyms WHERE kind = 'label') AS keys ON keys.name = label_key
WHERE (label_key IS NULL OR keys.name IS NOT NULL OR NOT EXISTS (FROM pull.pseudonyms)) AND coalesce(from_us < 253402000000000000, true)
ORDER BY line, workload, "user", account, namespace, host, cluster, label
