-- Adds one part to `bill_rows`. A column is found in any letter case and with underscores; one that
-- the part lacks is `whyidle_none`.
INSERT INTO rules.bill_rows BY NAME
WITH cells AS (
    SELECT row_number() OVER () AS number,
           coalesce(*COLUMNS('^whyidle_(line|none)$'))::BIGINT AS line,
           coalesce(*COLUMNS('(?i)^(charge.?period.?start|whyidle_none)$')) AS start_text,
           coalesce(*COLUMNS('(?i)^(charge.?period.?end|whyidle_none)$')) AS end_text,
           coalesce(*COLUMNS('(?i)^(' || replace(getvariable('whyidle_bill_cost'), 'Cost', '.?cost') || '|whyidle_cost|whyidle_none)$')) AS cost_text,
           coalesce(*COLUMNS('(?i)^(resource.?id|whyidle_none)$')) AS resource_id,
           coalesce(*COLUMNS('(?i)^(resource.?name|whyidle_none)$')) AS resource_name,
           coalesce(*COLUMNS('(?i)^(resource.?type|whyidle_none)$')) AS resource_type,
           coalesce(*COLUMNS('(?i)^(billing.?currency|whyidle_none)$')) AS currency,
           coalesce(*COLUMNS('(?i)^(charge.?category|whyidle_none)$')) AS category,
           coalesce(*COLUMNS('(?i)^(charge.?class|whyidle_none)$')) AS class,
           coalesce(*COLUMNS('(?i)^(charge.?description|whyidle_none)$')) AS description,
           coalesce(*COLUMNS('(?i)^(service.?category|whyidle_none)$')) AS service,
           coalesce(*COLUMNS('(?i)^(sku.?id|whyidle_none)$')) AS sku,
           coalesce(*COLUMNS('(?i)^(consumed.?quantity|whyidle_none)$')) AS consumed,
           coalesce(*COLUMNS('(?i)^(consumed.?unit|whyidle_none)$')) AS consumed_unit,
           coalesce(*COLUMNS('(?i)^(pricing.?quantity|whyidle_none)$')) AS priced,
           coalesce(*COLUMNS('(?i)^(pricing.?unit|whyidle_none)$')) AS priced_unit,
           coalesce(*COLUMNS('(?i)^(x.?sku.?details|whyidle_none)$')) AS details
    FROM (SELECT rules.bill_text(COLUMNS(*)::VARCHAR), NULL::VARCHAR AS whyidle_none FROM rules.bill_file)
), typed AS (
    SELECT *, lower(resource_id) AS id,
           rules.bill_time_us(start_text) AS start_us, rules.bill_time_us(end_text) AS given_end_us,
           TRY_CAST(cost_text AS DECIMAL(38, 12)) AS cost,
           coalesce(consumed, priced) AS quantity_text, TRY_CAST(quantity_text AS DOUBLE) AS quantity,
           lower(if(consumed IS NULL, coalesce(priced_unit, consumed_unit), consumed_unit)) AS unit
    FROM cells
    WHERE coalesce(start_text, end_text, cost_text, resource_id) IS NOT NULL
)
SELECT getvariable('whyidle_bill_part') AS part, coalesce(line, number) AS place, line IS NOT NULL AS is_line,
       CASE WHEN start_us IS NULL THEN rules.bill_fault('ChargePeriodStart', start_text, 'a time such as 2026-03-01T00:00:00Z')
            WHEN given_end_us IS NULL THEN rules.bill_fault('ChargePeriodEnd', end_text, 'a time such as 2026-03-01T01:00:00Z')
            WHEN given_end_us < start_us THEN rules.bill_fault('ChargePeriodEnd', end_text, 'after ChargePeriodStart')
            WHEN cost IS NULL THEN rules.bill_fault(getvariable('whyidle_bill_cost'), cost_text, 'a number such as 3.67')
            WHEN quantity_text IS NOT NULL AND isfinite(quantity) IS NOT TRUE
            THEN rules.bill_fault(if(consumed IS NULL, 'PricingQuantity', 'ConsumedQuantity'), quantity_text, 'a number')
       END AS problem,
       -- Azure bills a scale set's machines under the set's id, and names each in its details.
       resource_id || CASE WHEN regexp_matches(id, '/virtualmachinescalesets/[^/]+$')
           THEN coalesce('/virtualMachines/' || nullif(regexp_extract(details, '"VMName": ?"[^"]*_(\d+)"', 1), ''), '')
           ELSE '' END AS resource_id,
       resource_name, start_us, if(given_end_us > start_us, rules.bill_end_us(given_end_us), start_us) AS end_us,
       cost, upper(currency) AS currency,
       coalesce(description, service, category) AS description, coalesce(sku, description) AS sku,
       coalesce(lower(category), 'usage') = 'usage' AND resource_id IS NOT NULL AND given_end_us > start_us AS is_usage,
       CASE WHEN regexp_matches(id, '^i-|:instance/|/virtualmachine(s|scalesets)/[^/]+$|/virtualmachines/\d+$|(^|compute.*/)projects/.*/instances/[^/]+$|^ocid1\.instance\.') THEN true
            WHEN regexp_matches(id, '^(vol|snap|eni|nat|ami)-|^arn:|/') THEN false
            WHEN regexp_full_match(lower(resource_type), '(ec2 |compute |gpu )?instance|virtual ?machine|vm') THEN true
            ELSE coalesce(lower(service), 'compute') = 'compute' AND (unit IS NULL OR rules.hours_in(unit) IS NOT NULL)
       END AS is_instance,
       coalesce(regexp_matches(unit, 'byte|\b[kmgt]i?b\b|request|iops'), false) AS is_volume,
       -- A correction or a discount repeats hours that another row has counted.
       if(lower(class) = 'correction' OR (cost < 0 AND quantity > 0), NULL, quantity * rules.hours_in(unit)) AS hours,
       -- Google counts each GPU's time.
       coalesce(starts_with(unit, 'gpu') OR regexp_matches(description, 'GPU (attached to .* )?running in'), false) AS is_per_gpu
FROM typed;
