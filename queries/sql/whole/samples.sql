-- One row per device and interval of its utilization.
CREATE VIEW rules.all_samples AS
SELECT recording_id, gpu_uuid, gpu_uuid AS device, ts, end_ts, busy_percent, method, missing
FROM evidence.gpu_samples
UNION ALL
SELECT recording_id, gpu_uuid, rules.part_of(gpu_uuid, mig_uuid), ts, end_ts, busy_percent, coalesce(method, 'gpm'), missing
FROM evidence.mig_samples;

-- The same without imports, whose files this filter skips unread.
CREATE VIEW rules.samples AS FROM rules.all_samples WHERE method <> 'import';
