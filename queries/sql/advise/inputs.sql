-- The working tables of `whyidle advise`, of which the program fills the first two with bound values.
--
-- Times are whole seconds since 1970 (`_s`), and an interval excludes its end.
DROP SCHEMA IF EXISTS advice CASCADE;
CREATE SCHEMA advice;

-- One row.
CREATE TABLE advice.options (
    chosen_s BIGINT, cold_start_s BIGINT, is_cold_start_given BOOLEAN, node_start_s BIGINT, min_observed_s BIGINT
);

CREATE TABLE advice.named_pools (name VARCHAR);

CREATE VIEW advice.cool_downs AS SELECT DISTINCT unnest([60, 300, 900, 3600, chosen_s]) AS cool_down_s FROM advice.options;

-- What a peak is multiplied by before it has to fit.
CREATE MACRO advice.headroom() AS 1.2;

CREATE MACRO advice.overlap_s(start_s, end_s, other_start_s, other_end_s) AS
    greatest(least(end_s, other_end_s) - greatest(start_s, other_start_s), 0);

CREATE TABLE advice.gauged_runs AS
SELECT DISTINCT run FROM rules.server_samples SEMI JOIN rules.imports USING (recording_id) WHERE running IS NOT NULL AND run IS NOT NULL;

-- Without kernel evidence, a wait for demand cannot be told from any other. But an import's GPU can read 0% while
-- requests come and go, so where it has a server's gauges, those alone say when there were none.
CREATE MACRO advice.may_await_demand(cause, source, its_run) AS
    cause IN ('no_demand', 'allocated_unused')
    OR (cause = 'unknown' AND (source = 'nvml' OR (source = 'import' AND its_run NOT IN (FROM advice.gauged_runs))));
