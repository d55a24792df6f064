-- Where nothing listens on a port and nothing was scraped, the rules on servers would find nothing. These empty tables
-- stand in for theirs, with the columns that other rules read.
CREATE TABLE rules.requests (recording_id VARCHAR, run VARCHAR, kind VARCHAR, start_us BIGINT, end_us BIGINT);
CREATE TABLE rules.prompts (recording_id VARCHAR, run VARCHAR, second BIGINT, is_prompted BOOLEAN);
CREATE TABLE rules.servers (recording_id VARCHAR, run VARCHAR, port VARCHAR, spins BOOLEAN);
