-- One row per start that was asked for, with `names`: its value for each key that it is grouped by.
--
-- Where some are later than a baseline's last start, only those are chosen: the others would dilute them.
CREATE OR REPLACE TABLE rules.chosen_starts AS
WITH asked AS (
    SELECT *, coalesce(epoch_us(started_at) > getvariable('whyidle_after_us')::BIGINT, true) AS is_later
    FROM cold_starts, (SELECT run AS asked_run FROM rules.scope)
    WHERE run = coalesce(asked_run, run) AND coalesce(model = getvariable('whyidle_model')::VARCHAR, getvariable('whyidle_model') IS NULL)
)
SELECT *, is_later OR NOT bool_or(is_later) OVER () AS is_chosen,
       list_transform(string_split(getvariable('whyidle_keys')::VARCHAR, ','), lambda key: coalesce(nullif(CASE key
           WHEN 'model' THEN model WHEN 'instance_type' THEN instance_type WHEN 'storage_kind' THEN storage_kind
           WHEN 'gpu_model' THEN gpu_model WHEN 'gpus' THEN gpus::VARCHAR WHEN 'mount' THEN mount
           WHEN 'team' THEN team WHEN 'namespace' THEN namespace WHEN 'workload' THEN workload WHEN 'run' THEN run
           WHEN 'cluster' THEN cluster WHEN 'host' THEN host WHEN 'day' THEN strftime(started_at, '%Y-%m-%d')
           ELSE labels[key[len('label:') + 1:]] END, ''), 'unknown')) AS names
FROM asked;
