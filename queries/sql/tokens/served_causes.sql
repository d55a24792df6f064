-- Fills `served_causes`: the time and cost of each line by cause.
INSERT INTO rules.served_causes
SELECT line, state, cause, is_down, sum(charges.gpu_seconds), sum(charges.cost)
FROM tokens.charges JOIN tokens.lines
  ON lines.replica = charges.replica AND lines.minute = charges.minute AND lines.run = charges.run AND lines.gpu_seconds > 0
 AND lines.team IS NOT DISTINCT FROM charges.team AND lines.namespace IS NOT DISTINCT FROM charges.namespace
 AND lines.workload IS NOT DISTINCT FROM charges.workload AND lines.gpu_model IS NOT DISTINCT FROM charges.gpu_model
 AND (lines.cost IS NULL) = is_unpriced
WHERE status <> 'unscraped'
GROUP BY ALL;
