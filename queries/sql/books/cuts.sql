-- One row per host and second, other than an hour's first, at which a price or a team changes.
SELECT DISTINCT cluster, host, second
FROM (
    SELECT recording_id, start_us // 1000000 AS second
    FROM rules.price_spans
    QUALIFY start_us % 3600000000 <> 0 AND start_us = lag(end_us) OVER (PARTITION BY recording_id, gpu_uuid ORDER BY start_us)
    UNION ALL
    SELECT recording_id, (cut_us + 999999) // 1000000
    FROM rules.wanted JOIN (SELECT DISTINCT unnest([from_us, to_us]) AS cut_us FROM rules.team_list) ON cut_us > start_us AND cut_us < end_us
) JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
WHERE second % 3600 <> 0
