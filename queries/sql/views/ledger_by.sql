-- One row per GPU, step of time, owner and cause. Priced and unpriced time never share a row.
--
-- An import has far more steps than blocks. Those are summed under a number, and get their names afterwards.
CREATE MACRO rules.imports_by(step_us) AS TABLE
WITH alike AS MATERIALIZED (
    SELECT *, min(block) OVER (
        PARTITION BY second // 3600, cost IS NULL, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
                     state, cause, resource, phase, source, confidence, share_method, labels, currency
    ) AS first_block
    FROM rules.priced_blocks
    WHERE parts IS NOT NULL
), steps AS (
    SELECT first_block AS block, tick, sum(gpu_seconds * portion) AS gpu_seconds, sum(cost * portion) AS cost
    FROM rules.cut_parts('alike', step_us)
    GROUP BY ALL
)
SELECT make_timestamptz(tick * step_us) AS ts, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
       state, cause, resource, phase, source, confidence, steps.gpu_seconds, steps.cost, share_method, labels, currency
FROM steps JOIN alike USING (block);

CREATE MACRO rules.ledger_by(step_us) AS TABLE
SELECT make_timestamptz(tick * step_us) AS ts, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
       state, cause, resource, phase, source, confidence, gpu_seconds, cost, share_method, labels, currency
FROM (
    SELECT second * 1000000 // step_us AS tick, cost IS NULL AS is_unpriced,
           cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
           state, cause, resource, phase, source, confidence, share_method, labels, currency,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost
    FROM rules.priced_blocks
    WHERE parts IS NULL
    GROUP BY ALL
)
UNION ALL
FROM rules.imports_by(step_us);
