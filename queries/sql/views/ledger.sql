-- One row per GPU, UTC minute, owner and cause.
CREATE VIEW ledger AS FROM rules.ledger_by(60000000);

COMMENT ON VIEW ledger IS 'Every GPU-second with its owner, cause and cost, summed by minute.';
