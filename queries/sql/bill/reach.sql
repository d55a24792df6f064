-- One row: the range whose recordings are needed to tell when in their periods the charges arose, if that
-- goes beyond the UTC days that were read.
SELECT min(start_us), max(end_us)
FROM rules.instance_charges, rules.scope
WHERE up_us < end_us - start_us
  AND (start_us // 86400000000 < since_us // 86400000000 OR (end_us - 1) // 86400000000 > (until_us - 1) // 86400000000)
