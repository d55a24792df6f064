-- What the rules in `tokens/` conclude. They run with the ledger, if any model server was scraped.

-- A ratio of nothing is NULL, not infinity.
CREATE MACRO rules.per(amount, units) AS if(units > 0, amount / units, NULL);

-- One row per `line`: a replica, minute, owner and GPU model. A replica is one model of one server.
CREATE TABLE rules.served (
    line BIGINT, replica BIGINT, ts TIMESTAMPTZ, cluster VARCHAR, host VARCHAR, team VARCHAR, namespace VARCHAR,
    workload VARCHAR, run VARCHAR, server VARCHAR, port INTEGER, model VARCHAR, gpu_model VARCHAR,
    replica_seconds DOUBLE, gpu_seconds DOUBLE, busy_seconds DOUBLE, unobserved_seconds DOUBLE, down_seconds DOUBLE,
    cost DOUBLE, busy_cost DOUBLE, down_cost DOUBLE, currency VARCHAR,
    prompt_tokens DOUBLE, output_tokens DOUBLE, requests DOUBLE,
    energy_joules DOUBLE, metered_seconds DOUBLE, unscraped_seconds DOUBLE, unscraped_cost DOUBLE,
    peak_running INTEGER, peak_waiting INTEGER, peak_kv_cache_fraction DOUBLE,
    first_token_p50_seconds DOUBLE, first_token_p95_seconds DOUBLE, first_token_p99_seconds DOUBLE,
    inter_token_p50_seconds DOUBLE, inter_token_p95_seconds DOUBLE, inter_token_p99_seconds DOUBLE,
    request_p50_seconds DOUBLE, request_p95_seconds DOUBLE, request_p99_seconds DOUBLE
);

CREATE TABLE rules.served_causes (line BIGINT, state VARCHAR, cause VARCHAR, is_down BOOLEAN, gpu_seconds DOUBLE, cost DOUBLE);

CREATE TABLE rules.served_latencies (line BIGINT, metric VARCHAR, lower_seconds DOUBLE, upper_seconds DOUBLE, count DOUBLE);
