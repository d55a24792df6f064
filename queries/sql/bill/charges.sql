-- One row per instance and charge period that reaches into the time asked for: its cost, and for how long
-- the instance was up.
--
-- That is the whole period, unless the bill counts fewer hours. Several products can each count the
-- same hours, so the dearest one's are taken. The time that recordings saw is the least that it can be.
CREATE OR REPLACE TABLE rules.instance_charges AS
WITH products AS (
    SELECT coalesce(instance, lower(resource_id)) AS instance, min(resource_id) AS resource_id, start_us, end_us,
           sum(cost) AS cost, sum(hours / if(is_per_gpu, coalesce(gpu_count, 1), 1)) AS hours,
           arg_max(description, (cost, description)) AS description, bool_and(is_volume) AS is_volume,
           bool_or(is_instance OR instance IS NOT NULL) AS is_instance
    FROM rules.bill_rows
    LEFT JOIN (FROM rules.bill_resources WHERE NOT is_ambiguous) ON resource = lower(resource_id)
    LEFT JOIN (SELECT instance, max(gpu_count) AS gpu_count FROM rules.machines GROUP BY ALL) USING (instance)
    WHERE is_usage
    GROUP BY 1, start_us, end_us, sku
), periods AS MATERIALIZED (
    SELECT instance, min(resource_id) AS resource_id, start_us, end_us, sum(cost)::DOUBLE AS cost,
           arg_max(hours, (cost, hours)) FILTER (hours > 0) AS hours,
           arg_max(description, (cost, description)) AS description
    FROM products
    GROUP BY instance, start_us, end_us
    HAVING bool_or(is_instance AND NOT is_volume)
), asked AS MATERIALIZED (
    SELECT periods.*, greatest(start_us, since_us) AS from_us, least(end_us, until_us) AS to_us,
           coalesce(lead(start_us) OVER (PARTITION BY instance ORDER BY start_us, end_us DESC) < end_us, false) AS has_inner_periods
    FROM periods, rules.scope
    WHERE greatest(start_us, since_us) < least(end_us, until_us)
), inner_hours AS (
    -- A month's correction is for the hours that the month's other rows count.
    SELECT instance, asked.start_us, asked.end_us, sum(periods.hours) AS inner_hours
    FROM (FROM asked WHERE hours IS NULL) AS asked JOIN (FROM periods WHERE hours IS NOT NULL) AS periods USING (instance)
    WHERE periods.start_us >= asked.start_us AND periods.end_us <= asked.end_us
    GROUP BY ALL
), seen AS (
    SELECT instance, asked.start_us, asked.end_us,
           sum(rules.overlap_us(sightings.start_us, sightings.end_us, asked.start_us, asked.end_us))::BIGINT AS seen_us,
           sum(rules.overlap_us(sightings.start_us, sightings.end_us, from_us, to_us))::BIGINT AS seen_in_range_us
    FROM asked JOIN rules.sightings USING (instance)
    WHERE sightings.start_us < asked.end_us AND sightings.end_us > asked.start_us
    GROUP BY ALL
)
SELECT asked.* EXCLUDE (hours), coalesce(seen_us, 0) AS seen_us, coalesce(seen_in_range_us, 0) AS seen_in_range_us,
       greatest(seen_us, least(round(coalesce(hours, inner_hours) * 3600e6), end_us - start_us), 1) AS up_us
FROM asked
LEFT JOIN inner_hours USING (instance, start_us, end_us)
LEFT JOIN seen USING (instance, start_us, end_us);
