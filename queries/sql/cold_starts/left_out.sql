-- One row per chosen start that is in no percentile: the failed first, then the latest.
SELECT run, host, model, outcome, exit_code
FROM rules.chosen_starts
WHERE is_chosen AND outcome <> 'ready'
ORDER BY outcome, started_at DESC, run, host
