-- One row per row of the bill, with its fault if it has one. `place` is its line in a sheet, else its number.
CREATE TABLE rules.bill_rows (
    part INTEGER, place BIGINT, is_line BOOLEAN, problem VARCHAR,
    resource_id VARCHAR, resource_name VARCHAR, start_us BIGINT, end_us BIGINT, cost DECIMAL(38, 12), currency VARCHAR,
    description VARCHAR, sku VARCHAR, is_usage BOOLEAN, is_instance BOOLEAN, is_volume BOOLEAN,
    hours DOUBLE, is_per_gpu BOOLEAN
);

-- Filled by around.sql.
CREATE TABLE rules.recordings_around (
    recording_id VARCHAR, ts TIMESTAMPTZ, end_ts TIMESTAMPTZ, cluster_name VARCHAR, host_name VARCHAR,
    boot_id VARCHAR, kind VARCHAR, instance_id VARCHAR
);

CREATE MACRO rules.bill_text(cell) AS if(trim(cell) IN ('', 'NULL', 'null', 'Null', '\N'), NULL, trim(cell));

-- Azure's first FOCUS exports leave out the seconds. Some end a period one second early.
CREATE MACRO rules.bill_time_us(cell) AS
    (epoch_us(TRY_CAST(regexp_replace(cell, '(T\d\d:\d\d)Z$', '\1:00Z') AS TIMESTAMPTZ)) + 500000) // 1000000 * 1000000;
CREATE MACRO rules.bill_end_us(end_us) AS if(end_us % 3600000000 = 3599000000, end_us + 1000000, end_us);

CREATE MACRO rules.bill_fault(title, cell, wanted) AS
    title || if(cell IS NULL, ' is empty', ' is "' || left(cell, 60) || '"') || '; it must be ' || wanted;

CREATE MACRO rules.hours_in(unit) AS CASE
    WHEN regexp_full_match(unit, '(1 ?)?((instance|node|gpu)[- ]?)?(hours?|hrs?|h)') THEN 1
    WHEN regexp_full_match(unit, '(1 ?)?(seconds?|secs?|s)') THEN 1 / 3600
    WHEN regexp_full_match(unit, '(1 ?)?(minutes?|mins?)') THEN 1 / 60
    WHEN regexp_full_match(unit, '(1 ?)?days?') THEN 24 END;
