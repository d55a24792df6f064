-- One row per group of starts, slowest first.
SELECT names,
       count(*) FILTER (outcome = 'ready') AS starts,
       count(*) FILTER (outcome = 'failed') AS failed,
       count(*) FILTER (outcome = 'partial') AS partial,
       arg_max(run, ready_seconds) AS slowest_run
FROM rules.chosen_starts
WHERE is_chosen
GROUP BY names
ORDER BY median(ready_seconds) DESC NULLS LAST, names
