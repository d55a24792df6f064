-- Which GPUs had Xids or slowdowns, or stopped answering?
SELECT host, gpu_uuid, kind, xid, is_fatal, count(*) AS events, max(ts) AS last_seen
FROM events
WHERE kind IN ('xid', 'gpu_lost', 'thermal_slowdown', 'power_slowdown')
GROUP BY ALL
ORDER BY is_fatal DESC NULLS LAST, events DESC, host, gpu_uuid, kind, xid;
