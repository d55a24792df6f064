-- One row per mark, event and suspected stall to draw, with its lanes; the first $1 of each sort. Names and
-- kinds take turns, so that a frequent one does not crowd out a rare one. Grave and long ones come first.
WITH placed AS (
    SELECT lane, gpu_uuid, cluster, host FROM overview.lanes JOIN overview.gpus USING (gpu_uuid)
), hosts AS (
    SELECT cluster, host, string_agg(lane, ',' ORDER BY lane) AS lanes FROM placed GROUP BY ALL
), runs AS (
    SELECT cluster, host, run, string_agg(lane, ',' ORDER BY lane) AS lanes
    FROM (SELECT DISTINCT cluster, host, run, lane FROM overview.sums JOIN overview.lanes USING (gpu_uuid))
    GROUP BY ALL
), notes AS (
    SELECT 'mark' AS sort, mark AS kind, mark AS text, epoch_us(started_at) AS start_us, seconds, false AS is_grave,
           coalesce(runs.lanes, hosts.lanes) AS lanes
    FROM marks LEFT JOIN runs USING (cluster, host, run) LEFT JOIN hosts USING (cluster, host)
    UNION ALL
    SELECT 'event', kind, detail, epoch_us(ts), 0, coalesce(is_fatal OR kind = 'gpu_lost', false),
           if(events.gpu_uuid IS NULL, hosts.lanes, lane::VARCHAR)
    FROM events LEFT JOIN overview.lanes AS own USING (gpu_uuid) LEFT JOIN hosts USING (cluster, host)
    WHERE kind <> 'suspected_stall'
    UNION ALL
    SELECT 'stall', late_gpu_uuid, 'suspected stall: waiting for ' || coalesce(late.title, late_host, 'another rank'),
           epoch_us(ts), (epoch_us(end_ts) - epoch_us(ts)) / 1e6, false, lane::VARCHAR
    FROM suspected_stalls JOIN overview.lanes USING (gpu_uuid) LEFT JOIN overview.gpus AS late ON late.gpu_uuid = late_gpu_uuid
)
SELECT sort, text, start_us, seconds::DOUBLE AS seconds, is_grave, lanes, count(*) OVER (PARTITION BY sort) AS total,
       row_number() OVER (PARTITION BY sort ORDER BY NOT is_grave, turn, seconds DESC, start_us, text, lanes) AS place
FROM (SELECT *, row_number() OVER (PARTITION BY sort, kind ORDER BY seconds DESC, start_us, lanes) AS turn FROM notes WHERE lanes IS NOT NULL)
QUALIFY place <= $1
ORDER BY sort, place
