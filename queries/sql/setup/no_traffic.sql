-- Stands in for the hourly rules on servers, in an hour that asks about none.
CREATE OR REPLACE TABLE rules.traffic (question BIGINT, certainty rules.confidence);
CREATE OR REPLACE TABLE rules.server_steps (question BIGINT, waker BIGINT, unproven_port VARCHAR);
