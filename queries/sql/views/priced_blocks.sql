-- `blocks` on the basis that was chosen, with its GPU, team, cost and stage, which are joined here, at query time.
CREATE VIEW rules.priced_blocks AS
SELECT make_timestamptz(second * 1000000) AS ts,
       coverage.cluster, coverage.host, blocks.gpu_uuid, coverage.gpu_model, mig_uuid,
       team, namespace, blocks.workload, blocks.run,
       state, cause, resource, coalesce(stored_phase, phase) AS phase, coalesce(stored_stage, stage) AS stage, blocks.source, confidence,
       seconds * coalesce(if(state = 'busy', busy_share, other_share), 1) AS gpu_seconds,
       seconds * coalesce(if(state = 'busy', busy_share, other_share), 1) / 3600
           * coalesce(price_per_hour, if(getvariable('whyidle_has_bill'), NULL, run_price)) AS cost,
       if(getvariable('whyidle_by_use'), used_method, share_method) AS share_method,
       labels, operation, path, is_overlapped,
       blocks.recording_id, user_name,
       if(cost IS NULL, NULL, getvariable('whyidle_currency')::VARCHAR) AS currency,
       instance_id, instance_type, capacity_type, region, is_warm_pool,
       if(cost IS NULL, NULL, coalesce(price_source, 'recorded')) AS price_source,
       coalesce(price_per_hour, run_price) AS listed_price, blocks.share_method AS reserved_method, used_method,
       block, second, end_second, parts, weight, is_at_rest
FROM (SELECT *, rowid AS block, if(getvariable('whyidle_by_use'), used_seconds, gpu_seconds) AS seconds FROM rules.blocks) AS blocks
JOIN (SELECT recording_id, gpu_uuid, cluster, host, gpu_model FROM rules.coverage) AS coverage USING (recording_id, gpu_uuid)
JOIN (SELECT recording_id, instance_id, instance_type, capacity_type, region FROM rules.machines) USING (recording_id)
LEFT JOIN rules.payers
  ON payers.recording_id = blocks.recording_id
 AND payers.run IS NOT DISTINCT FROM blocks.run AND payers.workload IS NOT DISTINCT FROM blocks.workload
 AND payers.start_us <= second * 1000000 AND payers.end_us > second * 1000000
LEFT JOIN rules.price_shelves AS pieces
  ON pieces.recording_id = blocks.recording_id AND pieces.gpu_uuid = blocks.gpu_uuid AND pieces.shelf = rules.shelf_of(second)
 AND pieces.start_us < (second + 1) * 1000000 AND pieces.end_us > second * 1000000
LEFT JOIN rules.stage_seconds AS staged
  ON staged.cluster = coverage.cluster AND staged.host = coverage.host AND staged.run = if(blocks.source = 'import', NULL, blocks.run)
 AND staged.hour = second // 3600 AND first_second <= second AND last_second >= second
-- Less is the rounding of a share that is none.
WHERE seconds > 0 AND coalesce(if(state = 'busy', busy_share, other_share), 1) > 1e-12;
