-- Stands in for `faults` where no Xid was recorded.
CREATE TABLE rules.faults (gpu_uuid VARCHAR, device VARCHAR, xid INTEGER, start_us BIGINT, end_us BIGINT);
