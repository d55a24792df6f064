-- One row per instance or kind of charge, and charge period, cut to the time that was asked for.
CREATE VIEW unrecorded_charges AS
SELECT make_timestamptz(start_us) AS ts, make_timestamptz(end_us) AS end_ts,
       kind, instance_id, host, description, gpu_seconds, cost, currency
FROM rules.extra_charges;

COMMENT ON VIEW unrecorded_charges IS 'What the bill charges and the ledger does not hold: time with no agent, storage, tax, credits.';
