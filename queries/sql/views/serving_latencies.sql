-- One row per row of `serving`, metric and bucket that grew.
CREATE VIEW serving_latencies AS
SELECT ts, cluster, host, team, namespace, workload, run, server, port, model, gpu_model, metric, lower_seconds, upper_seconds, count
FROM rules.served_latencies JOIN rules.served USING (line);

COMMENT ON VIEW serving_latencies IS 'Histograms of the time to first token, between tokens and of whole requests, by minute.';
