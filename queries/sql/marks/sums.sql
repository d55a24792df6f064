-- One row per list of marks, state, cause and resource, for the run and the outer mark that were asked for.
CREATE OR REPLACE TABLE rules.mark_sums AS
SELECT mark, marks, state, cause, resource, sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost,
       sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds, bool_or(gpu_model ILIKE '%simulated%') AS simulated
FROM (FROM rules.marked_seconds UNION ALL BY NAME SELECT *, []::VARCHAR[] AS marks FROM rules.priced_blocks WHERE source = 'import')
WHERE (getvariable('whyidle_marks_run') IS NULL OR run = getvariable('whyidle_marks_run'))
  AND (getvariable('whyidle_marks_under') IS NULL OR list_contains(marks, getvariable('whyidle_marks_under')))
GROUP BY ALL;
