-- One row per row of the bill that bears on the selection: those that reach into its time, and those inside a longer
-- charge of the same machine, whose hours they count.
CREATE OR REPLACE TABLE pull.charges AS
WITH charges AS MATERIALIZED (
    SELECT bill_rows.*, instance, coalesce(instance, lower(resource_id)) AS charged,
           greatest(start_us, since_us) < least(greatest(end_us, start_us + 1), until_us) AS is_inside
    FROM rules.bill_rows
    LEFT JOIN (FROM rules.bill_resources WHERE NOT is_ambiguous) ON resource = lower(resource_id)
    CROSS JOIN rules.scope
    WHERE NOT getvariable('whyidle_is_narrowed')
       OR instance IN (SELECT instance FROM rules.machines SEMI JOIN rules.wanted USING (recording_id))
), reaches AS (
    SELECT charged, min(start_us) AS from_us, max(end_us) AS to_us
    FROM charges WHERE is_inside AND is_usage AND hours IS NULL AND NOT is_volume
    GROUP BY charged
)
SELECT charges.*
FROM charges LEFT JOIN reaches USING (charged)
WHERE is_inside OR (is_usage AND hours IS NOT NULL AND start_us >= from_us AND end_us <= to_us);
