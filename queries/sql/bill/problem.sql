-- At most one row: the part with the bill's first fault, a sentence, and the part that it is a copy of.
WITH placed AS (
    SELECT *, if(is_line, 'line ', 'row ') || place || ': ' AS prefix FROM rules.bill_rows
), first_currency AS (
    SELECT arg_min(currency, (part, place)) AS code FROM rules.bill_rows
), digests AS (
    SELECT part, sum(hash(resource_id, start_us, end_us, cost, sku, hours)) AS digest FROM rules.bill_rows GROUP BY part
)
SELECT part, sentence, original
FROM (
    SELECT part, place, prefix || problem AS sentence, NULL::INTEGER AS original FROM placed WHERE problem IS NOT NULL
    UNION ALL
    SELECT part, place, prefix || currency || ' is a second currency, after ' || code || '; give a bill in one', NULL
    FROM placed, first_currency
    WHERE currency <> code
    UNION ALL
    SELECT part, NULL, 'it has the same charges as', min(part) OVER (PARTITION BY digest) AS original
    FROM digests
    QUALIFY original < part
)
ORDER BY part, place, sentence
LIMIT 1
