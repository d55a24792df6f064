-- One row: a digest of the charges that does not depend on their order or format, and their currency.
SELECT sum(md5_number_lower(concat_ws('|', lower(resource_id), start_us, end_us, cost, currency, is_usage, round(hours, 9))))::VARCHAR,
       min(currency)
FROM rules.bill_rows
