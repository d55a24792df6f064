-- The session's settings, and the tables that the program fills with bound values.
--
-- In the schema `rules`, times are microseconds since 1970 (`_us`), and `second` counts seconds
-- since 1970: plain numbers need no calendar and no time zone.
SET autoinstall_known_extensions = false;
SET autoload_known_extensions = false;
SET parquet_metadata_cache = true;
-- DuckDB underestimates the rows that `unnest` makes, and would then compare every pair of them.
SET asof_loop_join_threshold = 0;

CREATE SCHEMA evidence;
CREATE SCHEMA rules;

CREATE TABLE rules.files (table_name VARCHAR, pattern VARCHAR);
CREATE TABLE rules.file_times (table_name VARCHAR, pattern VARCHAR, start_us BIGINT, end_us BIGINT);

-- One row; NULL means no limit.
CREATE TABLE rules.scope (since_us BIGINT, until_us BIGINT, run VARCHAR);

CREATE TABLE rules.treatments (position INTEGER, address VARCHAR, port INTEGER, role VARCHAR);

-- The seconds that an interval touches, and how much of one of them it covers.
CREATE MACRO rules.seconds_of(start_us, end_us) AS
    range(start_us // 1000000, CASE WHEN end_us > start_us THEN (end_us + 999999) // 1000000 ELSE 0 END);
CREATE MACRO rules.overlap_us(start_us, end_us, other_start_us, other_end_us) AS
    greatest(least(end_us, other_end_us) - greatest(start_us, other_start_us), 0);
CREATE MACRO rules.part_in(second, start_us, end_us) AS
    rules.overlap_us(start_us, end_us, second * 1000000, (second + 1) * 1000000);

-- The hour being worked on.
CREATE MACRO rules.hour_start_us() AS getvariable('whyidle_hour')::BIGINT * 3600000000;
CREATE MACRO rules.hour_end_us() AS rules.hour_start_us() + 3600000000;
CREATE MACRO rules.hour_start() AS make_timestamptz(rules.hour_start_us());
CREATE MACRO rules.hour_end() AS make_timestamptz(rules.hour_end_us());
CREATE MACRO rules.is_in_hour(start_us, end_us) AS start_us < rules.hour_end_us() AND end_us > rules.hour_start_us();
CREATE MACRO rules.is_of_hour(second) AS second >= rules.hour_start_us() // 1000000 AND second < rules.hour_end_us() // 1000000;
CREATE MACRO rules.hours_seconds(start_us, end_us) AS
    rules.seconds_of(greatest(start_us, rules.hour_start_us()), least(end_us, rules.hour_end_us()));

-- A tick is a recording and a second of that hour in one number, which joins far faster. `tracers` numbers the recordings.
CREATE MACRO rules.tick_of(tracer, second) AS (tracer * 3600 + second % 3600)::INTEGER;
CREATE MACRO rules.second_of(tick) AS getvariable('whyidle_hour')::BIGINT * 3600 + tick % 3600;

-- The end of something that has not ended.
CREATE MACRO rules.end_us(ended_at) AS coalesce(epoch_us(ended_at), 9000000000000000000);
