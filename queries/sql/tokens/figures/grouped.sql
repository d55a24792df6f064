-- `served` with the number of each line's group. Keys that were not asked for are NULL.
CREATE OR REPLACE TABLE tokens.grouped AS
SELECT *, dense_rank() OVER (ORDER BY model, gpu_model, server, cluster, host, team, namespace, workload, run, period_us) AS group_id
FROM (
    SELECT * REPLACE (
               tokens.by('cluster', cluster) AS cluster, tokens.by('host', host) AS host, tokens.by('team', team) AS team,
               tokens.by('namespace', namespace) AS namespace, tokens.by('workload', workload) AS workload, tokens.by('run', run) AS run
           ),
           coalesce(
               tokens.by('minute', epoch_us(ts)),
               -- Counted back, since a change of clocks gives two hours one name.
               tokens.by('hour', epoch_us(ts) - minute(ts) * 60000000),
               tokens.by('day', epoch_us(date_trunc('day', ts)))
           ) AS period_us
    FROM rules.served
);
