-- One row per life and time in which it showed a sign of loading a model, or of importing code.
--   growth:   its device memory grew, somewhere between two polls. `at_us` is the likeliest moment.
--   bytes:    it moved data in bulk. Imports make many small reads, and touch only mapped libraries.
--   download: it waited for the network.
--   file:     it waited for storage. Before the context imports do so too, but they look up files and map code.
--   spawn, import: the holder or an ancestor began, or mapped new code. These are no signs of loading.
CREATE OR REPLACE TABLE rules.load_signs AS
WITH seen AS MATERIALIZED (
    SELECT life, tenure, start_us AS from_us, held_us, least(end_us, coalesce(first_us + 1800000000, held_us + 21600000000)) AS to_us
    FROM rules.lives LEFT JOIN (SELECT DISTINCT life, first_us FROM rules.kernels) USING (life)
    WHERE is_seen
), polls AS (
    SELECT life, held_us, epoch_us(ts) AS end_us, coalesce(lag(epoch_us(ts)) OVER in_order, held_us) AS start_us,
           coalesce(memory_bytes, memory_used_bytes) AS bytes, coalesce(lag(bytes) OVER in_order, 0) AS earlier_bytes
    FROM evidence.gpu_holders JOIN evidence.gpu_states USING (recording_id, gpu_uuid, ts)
    JOIN rules.life_holders USING (recording_id, process)
    JOIN (SELECT life, to_us FROM seen) USING (life)
    WHERE epoch_us(ts) <= to_us
    WINDOW in_order AS (PARTITION BY recording_id, process, gpu_uuid, kind ORDER BY ts)
), reads AS MATERIALIZED (
    SELECT life, recording_id, process, code_bytes, mapped_mount, epoch_us(since_ts) AS start_us, epoch_us(ts) AS end_us,
           greatest(coalesce(call_bytes, 0) + coalesce(written_bytes, 0) - least(coalesce(calls, 0) * 32768, 50 * (end_us - start_us)), 0)
               + CASE WHEN code_bytes > 0 THEN 0
                      WHEN mapped_mount IS NOT NULL THEN greatest(mapped_bytes, storage_bytes)
                      -- Direct and asynchronous reads show in neither of the other counts.
                      WHEN coalesce(mapped_bytes, 0) + coalesce(calls, 0) = 0 THEN coalesce(storage_bytes, 0)
                      ELSE 0 END AS bulk_bytes
    FROM evidence.process_reads
    JOIN (SELECT recording_id, process, run, traced_us FROM rules.processes) USING (recording_id, process)
    JOIN (SELECT recording_id, run, tenure FROM rules.tenures) USING (recording_id, run)
    JOIN seen USING (tenure)
    -- The first row of a process that was found running does not say when it read.
    WHERE epoch_us(ts) > from_us AND epoch_us(since_ts) < to_us AND epoch_us(since_ts) >= coalesce(traced_us - 1000000, 0)
), early AS (
    -- The seconds before the context in which it read slowly, and from no library.
    SELECT life, second, file_us AS early_us
    FROM rules.efforts JOIN seen USING (life)
    LEFT JOIN (
        SELECT life, second, max(code_bytes) > 0 AS maps_code, count(mapped_mount) > 0 AS maps_data
        FROM (SELECT *, unnest(rules.seconds_of(start_us, end_us)) AS second FROM reads)
        GROUP BY life, second
    ) USING (life, second)
    WHERE second * 1000000 < held_us AND file_us >= 300000 AND lookup_share < 0.05 AND NOT maps_code AND (fault_share < 0.5 OR maps_data)
    QUALIFY sum(file_us) OVER (PARTITION BY life ORDER BY second RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) >= 1200000
), waits AS (
    SELECT life, kind, second, wait_us,
           coalesce(lag(second) OVER in_order = second - 1, false) AS follows, coalesce(lead(second) OVER in_order = second + 1, false) AS goes_on,
           sum(wait_us) OVER (in_order RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS around_us
    FROM (
        SELECT life, second, unnest(['download', 'file']) AS kind,
               unnest([download_us, if(second * 1000000 >= held_us, file_us, early_us)]) AS wait_us
        FROM rules.efforts JOIN seen USING (life) LEFT JOIN early USING (life, second)
    )
    WHERE wait_us >= 100000
    WINDOW in_order AS (PARTITION BY life, kind ORDER BY second)
), signs AS (
    SELECT life, 'growth' AS kind, start_us, end_us, bytes - earlier_bytes AS bytes
    FROM polls
    -- A context takes up to some 700 MiB, and may be caught half made.
    WHERE bytes - earlier_bytes >= 32 << 20 AND (bytes > 700 << 20 OR earlier_bytes >= 200 << 20 OR start_us > held_us + 2000000)
    UNION ALL
    SELECT life, 'bytes', start_us, end_us, NULL
    FROM reads
    -- A byte in a microsecond is a megabyte in a second.
    WHERE bulk_bytes >= end_us - start_us
    QUALIFY sum(bulk_bytes) OVER (PARTITION BY life ORDER BY end_us RANGE BETWEEN 1000000 PRECEDING AND 1000000 FOLLOWING) >= 8000000
    UNION ALL
    -- Sums do not say when in a second a wait was, so it is taken to adjoin the rest of its spell.
    SELECT life, kind, second * 1000000 + CASE WHEN follows THEN 0 WHEN goes_on THEN 1000000 - wait_us ELSE (1000000 - wait_us) // 2 END AS start_us,
           if(goes_on, (second + 1) * 1000000, start_us + wait_us), NULL
    FROM waits
    WHERE around_us >= 500000
    UNION ALL
    SELECT life, 'import', start_us, end_us, NULL FROM reads SEMI JOIN rules.lineages USING (life, recording_id, process) WHERE code_bytes >= 1000000
    UNION ALL
    SELECT life, 'spawn', born_us, born_us, NULL FROM rules.lineages SEMI JOIN seen USING (life)
)
SELECT life, kind, start_us, end_us, bytes, if(kind = 'growth', (start_us + end_us) // 2, end_us) AS at_us,
       kind NOT IN ('spawn', 'import') AS is_load
FROM signs;
