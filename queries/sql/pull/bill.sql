-- `pull.charges` in FOCUS form, with no more columns than it takes to read them the same. A resource is named as its
-- recordings name it. A bill must have a row, so one that has none for this time gets a charge of nothing.
SELECT * EXCLUDE (part, place) FROM (
    SELECT part, place, make_timestamptz(start_us) AS ChargePeriodStart, make_timestamptz(end_us) AS ChargePeriodEnd, cost,
           currency AS BillingCurrency, coalesce(instance, resource_id) AS ResourceId,
           if(is_instance, 'instance', NULL) AS ResourceType, if(is_instance, 'Compute', 'Other') AS ServiceCategory,
           if(is_usage, 'Usage', 'Adjustment') AS ChargeCategory, description AS ChargeDescription, coalesce(sku, 'unnamed') AS SkuId,
           hours::DECIMAL(38, 12) AS ConsumedQuantity,
           CASE WHEN is_volume THEN 'GB' WHEN is_per_gpu THEN 'GPU hours' WHEN hours IS NOT NULL THEN 'hours' END AS ConsumedUnit
    FROM pull.charges
    UNION ALL BY NAME
    SELECT make_timestamptz(1000000000000000) AS ChargePeriodStart, ChargePeriodStart AS ChargePeriodEnd, 0::DECIMAL(38, 12) AS cost,
           getvariable('whyidle_currency')::VARCHAR AS BillingCurrency, 'Adjustment' AS ChargeCategory
    WHERE NOT EXISTS (FROM pull.charges)
)
ORDER BY part, place
