-- One row per GPU, workload, cause and path: the ledger without its times, so that a report reads it only once.
SET VARIABLE whyidle_run = (SELECT run FROM rules.scope);
SET VARIABLE whyidle_has_imports = (SELECT EXISTS (FROM rules.imports));

CREATE OR REPLACE TABLE rules.sums AS
SELECT cluster, host, gpu_uuid, gpu_model, workload, state, cause, resource, confidence, operation,
       -- Lists are slow to compare.
       hash(path) AS path_hash, first(path) AS path,
       max(run) AS run, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost,
       sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds, sum(if(is_overlapped, gpu_seconds, NULL)) AS overlapped_seconds,
       -- Where a variable settles these, their columns are not read.
       sum(if(getvariable('whyidle_has_imports') AND is_at_rest, gpu_seconds, 0)) AS rest_seconds,
       bool_and(getvariable('whyidle_has_imports') AND source = 'import') AS is_imported,
       bool_or(getvariable('whyidle_run') IS NOT NULL AND share_method = 'request' AND run = getvariable('whyidle_run')) AS is_own,
       bool_and(is_warm_pool IS NOT NULL) AS has_payers
FROM rules.priced_blocks
GROUP BY ALL;
