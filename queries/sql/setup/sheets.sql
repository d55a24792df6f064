-- What the price file, the teams file and the bill say. In a row of a file, NULL selects everything.
CREATE TABLE rules.price_list (
    line INTEGER, gpu_model VARCHAR, instance_id VARCHAR, host VARCHAR, instance_type VARCHAR, capacity_type VARCHAR,
    region VARCHAR, cluster VARCHAR, from_us BIGINT, to_us BIGINT, price_per_hour DOUBLE, is_per_node BOOLEAN
);

CREATE TABLE rules.team_list (
    line INTEGER, workload VARCHAR, user_name VARCHAR, account VARCHAR, namespace VARCHAR, host VARCHAR, cluster VARCHAR,
    label_key VARCHAR, label_value VARCHAR, from_us BIGINT, to_us BIGINT, team VARCHAR, is_warm_pool BOOLEAN
);

CREATE TABLE rules.team_labels (position INTEGER, key VARCHAR);

-- These stay empty without a bill; the scripts in bill/ describe them.
CREATE TABLE rules.instance_rates (instance VARCHAR, hour BIGINT, start_us BIGINT, end_us BIGINT, cost_per_hour DOUBLE);
CREATE TABLE rules.extra_charges (
    start_us BIGINT, end_us BIGINT, kind VARCHAR, instance_id VARCHAR, host VARCHAR, description VARCHAR,
    gpu_seconds DOUBLE, cost DOUBLE, currency VARCHAR
);
CREATE TABLE rules.bill_warnings (sentence VARCHAR);

-- A pattern has `*` for any text, and no letter case.
CREATE MACRO rules.fits(value, pattern) AS pattern IS NULL OR coalesce(CASE WHEN contains(pattern, '*')
    THEN like_escape(lower(value), replace(regexp_replace(lower(pattern), '[%_!]', '!\0', 'g'), '*', '%'), '!')
    ELSE lower(value) = lower(pattern) END, false);

-- A name is narrower than any pattern, and a longer pattern than a shorter.
CREATE MACRO rules.narrowness(pattern) AS
    CASE WHEN pattern IS NULL THEN 0 WHEN contains(pattern, '*') THEN len(replace(pattern, '*', '')) ELSE 100000 END;

-- The last part of an ARN or a resource's path.
CREATE MACRO rules.id_tail(id) AS regexp_extract(id, '([^/:]*)/*$', 1);

-- WHYIDLE_CAPACITY_TYPE may be in a provider's own words.
CREATE MACRO rules.capacity(type) AS CASE WHEN lower(type) = 'preemptible' THEN 'spot'
    WHEN regexp_full_match(lower(type), 'on.?demand|regular|standard') THEN 'on-demand' ELSE lower(type) END;

CREATE MACRO rules.hours_of(start_us, end_us) AS
    range(start_us // 3600000000, CASE WHEN end_us > start_us THEN (end_us - 1) // 3600000000 + 1 ELSE 0 END);
