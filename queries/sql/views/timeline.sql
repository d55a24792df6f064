-- One row per GPU, second, owner and cause.
CREATE VIEW timeline AS FROM rules.ledger_by(1000000);

COMMENT ON VIEW timeline IS 'The ledger, second by second.';
