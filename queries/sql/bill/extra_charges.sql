-- One row per charge in the time asked for, with what the ledger does not hold of it.
--
-- The time in which an instance was up and unseen is spread evenly over the unseen part of the period.
-- So the shares of adjacent ranges add up to the charge.
INSERT INTO rules.extra_charges
WITH cards AS (
    SELECT instance, gpu_uuid, gpu_count, coverage.start_us, coverage.end_us,
           coverage.start_us >= max(coverage.end_us) OVER (
               PARTITION BY instance, gpu_uuid ORDER BY coverage.start_us, coverage.end_us
               ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
           ) AS follows_a_gap
    FROM rules.coverage JOIN rules.machines USING (recording_id)
), covered AS (
    SELECT instance, gpu_count, min(start_us) AS start_us, max(end_us) AS end_us
    FROM (SELECT *, count(if(follows_a_gap, 1, NULL)) OVER (PARTITION BY instance, gpu_uuid ORDER BY start_us) AS spell FROM cards)
    GROUP BY instance, gpu_uuid, gpu_count, spell
), held AS (
    SELECT instance, charges.start_us, charges.end_us,
           fsum(rules.overlap_us(covered.start_us, covered.end_us, from_us, to_us) / gpu_count) AS held_us
    FROM rules.instance_charges AS charges JOIN covered USING (instance)
    WHERE covered.start_us < to_us AND covered.end_us > from_us
    GROUP BY ALL
), hosts AS (
    SELECT instance, arg_max(host, end_us) AS host, arg_max(instance_id, end_us) AS instance_id, max(gpu_count) AS gpu_count
    FROM rules.machines SEMI JOIN rules.wanted USING (recording_id)
    GROUP BY instance
), unheld AS (
    SELECT *, seen_in_range_us - coalesce(held_us, 0)
              + (up_us - seen_us) * ((to_us - from_us - seen_in_range_us) / greatest(end_us - start_us - seen_us, 1)) AS unheld_us
    FROM rules.instance_charges LEFT JOIN held USING (instance, start_us, end_us)
), others AS (
    SELECT instance, description, greatest(start_us, since_us) AS from_us, least(end_us, until_us) AS to_us,
           sum(cost)::DOUBLE * if(end_us = start_us, 1, (to_us - from_us) / (end_us - start_us)) AS cost
    FROM (
        SELECT bill_rows.*, instance, if(is_usage, coalesce(instance, lower(resource_id)), NULL) AS charged
        FROM rules.bill_rows LEFT JOIN (FROM rules.bill_resources WHERE NOT is_ambiguous) ON resource = lower(resource_id)
    ) AS charges
    ANTI JOIN (SELECT instance AS charged, start_us, end_us FROM rules.instance_charges) USING (charged, start_us, end_us)
    CROSS JOIN rules.scope
    -- A charge of one moment is in the range that has that moment.
    WHERE greatest(start_us, since_us) < least(greatest(end_us, start_us + 1), until_us)
    GROUP BY instance, description, start_us, end_us, since_us, until_us
), extra AS (
    -- A month's correction adds money to the hours of that month's other rows, and no time.
    SELECT from_us, to_us, 'no_agent' AS kind, instance, resource_id, description,
           if(has_inner_periods, 0, unheld_us) AS time_us, cost * (unheld_us / up_us) AS cost
    FROM unheld
    WHERE unheld_us > 0.5
    UNION ALL
    SELECT from_us, to_us, 'other', instance, NULL, description, NULL, cost FROM others WHERE cost <> 0
)
SELECT from_us, to_us, kind, coalesce(instance_id, resource_id, instance), host, description, time_us / 1e6 * gpu_count, cost,
       getvariable('whyidle_currency')
FROM extra LEFT JOIN hosts USING (instance)
WHERE host IS NOT NULL OR NOT getvariable('whyidle_is_narrowed');

INSERT INTO rules.bill_warnings
SELECT 'the bill is not joined to the instance ' || min(instance) || ', which could be any of '
    || array_to_string(list_sort(list(resource))[:3], ', ') || '; set WHYIDLE_INSTANCE_ID to the whole id'
FROM rules.bill_resources
WHERE is_ambiguous
GROUP BY instance
ORDER BY 1
LIMIT 5;

INSERT INTO rules.bill_warnings
SELECT 'the bill charges nothing for some hours of ' || min(instance)
    || '; if a reservation or savings plan paid for them, --bill-cost effective shares that out'
FROM rules.instance_charges
WHERE cost = 0 AND seen_in_range_us > 0 AND getvariable('whyidle_bill_cost') = 'BilledCost'
HAVING count(*) > 0;
