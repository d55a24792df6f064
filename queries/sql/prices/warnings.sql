-- One sentence for each reason why the price file or the bill leaves time without its price, or in doubt.
WITH missed AS (
    SELECT DISTINCT gpu_model, host, instance_id, instance_type, capacity_type, region
    FROM rules.price_spans JOIN rules.machines USING (recording_id)
    WHERE price_source IS NULL OR price_source = 'recorded'
)
SELECT DISTINCT 'the price file has no row for ' || coalesce(gpu_model, 'a GPU without a name') || CASE
    WHEN EXISTS (FROM rules.price_list AS list WHERE list_has_all(rules.words(missed.gpu_model), rules.words(list.gpu_model)))
    THEN ' that gives a price for all its hosts and times; `whyidle prices` shows what is known of them' ELSE '' END
FROM missed
WHERE EXISTS (FROM rules.price_list)
UNION ALL
SELECT min(host) || if(count(DISTINCT host) > 1, ' and ' || (count(DISTINCT host) - 1) || ' more', '') || ': ' || if(has_no_id,
    'no instance id was recorded, so the bill cannot be joined; set WHYIDLE_INSTANCE_ID for the agent, and give --prices for the past',
    'the bill does not reach all the time that was recorded (instance ' || arg_min(instance_id, host) || '); give a later or fuller bill, or --prices for the rest')
FROM (SELECT *, instance_id IS NULL AS has_no_id FROM missed)
WHERE getvariable('whyidle_has_bill')
GROUP BY has_no_id
UNION ALL
SELECT 'line ' || line || ' of the price file is assumed to fit ' || min(host)
    || ', which did not record the instance type, capacity type, region or cluster that it asks for; empty those cells if it does'
FROM rules.price_spans JOIN rules.machines USING (recording_id)
WHERE is_assumed
GROUP BY line
UNION ALL
FROM rules.bill_warnings
ORDER BY 1
