-- The ledger without its time, which the tables and the timeline's names are read from.
CREATE SCHEMA IF NOT EXISTS overview;

CREATE OR REPLACE TABLE overview.sums AS
SELECT cluster, host, gpu_uuid, gpu_model, team, namespace, workload, run, state, cause, resource, phase, source, confidence,
       sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds
FROM rules.priced_blocks
GROUP BY ALL;

CREATE OR REPLACE TABLE overview.gpus AS
SELECT gpu_uuid, min(cluster) AS cluster, min(host) AS host, min(gpu_model) AS gpu_model,
       min(host) || ' · ' || coalesce('GPU ' || min(gpu_index), gpu_uuid) AS title
FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid)
GROUP BY gpu_uuid;

CREATE OR REPLACE TABLE overview.lanes (lane INTEGER, gpu_uuid VARCHAR);
