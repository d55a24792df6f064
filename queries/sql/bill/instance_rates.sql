-- One row per recorded instance, charge and UTC hour: what the charge makes an hour of it cost.
INSERT INTO rules.instance_rates
SELECT instance, unnest(rules.hours_of(greatest(from_us, first_us), least(to_us, last_us))), start_us, end_us, cost * (3600e6 / up_us)
FROM rules.instance_charges
JOIN (SELECT instance, min(start_us) AS first_us, max(end_us) AS last_us FROM rules.machines GROUP BY ALL) USING (instance);
