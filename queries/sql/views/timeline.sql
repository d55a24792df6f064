-- One row per GPU, second, owner and cause. Team and cost are joined here, at query time.
CREATE VIEW timeline AS
SELECT make_timestamptz(second * 1000000) AS ts,
       cluster, host, gpu_uuid, gpu_model, NULL::VARCHAR AS mig_uuid,
       team, namespace, attributed.workload, run,
       state, cause, resource, NULL::VARCHAR AS phase, attributed.source, confidence,
       gpu_seconds,
       gpu_seconds / 3600 * coalesce(price_per_hour, recorded_price) AS cost,
       share_method, labels
FROM rules.attributed
JOIN rules.coverage USING (recording_id, gpu_uuid)
LEFT JOIN rules.runs USING (recording_id, run)
LEFT JOIN rules.gpu_prices USING (gpu_model);

COMMENT ON VIEW timeline IS 'The ledger, second by second.';
