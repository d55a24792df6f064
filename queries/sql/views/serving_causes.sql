-- One row per row of `serving`, cause, and whether the server was down.
CREATE VIEW serving_causes AS
SELECT ts, cluster, host, team, namespace, workload, run, server, port, model, gpu_model,
       state, cause, is_down, served_causes.gpu_seconds, served_causes.cost, currency
FROM rules.served_causes JOIN rules.served USING (line);

COMMENT ON VIEW serving_causes IS 'The GPU time and cost of the view serving, by cause.';
