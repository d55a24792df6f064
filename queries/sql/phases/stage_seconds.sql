-- Fills `stage_seconds`. The ledger may begin or end a little outside a run, which goes to its first or last stage.
--
-- A second with a boundary in it is shared by time. Its busy part goes first to the stages that have kernels.
INSERT INTO rules.stage_seconds BY NAME
WITH charged AS MATERIALIZED (
    SELECT cluster, host, run, min(second) AS low, max(second) AS high
    FROM rules.blocks JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
    WHERE source <> 'import'
    GROUP BY ALL
), pieces AS MATERIALIZED (
    SELECT *, row_number() OVER in_order = 1 AS is_first, lead(start_us) OVER in_order IS NULL AS is_last,
           greatest(if(is_first, low, (start_us + 999999) // 1000000), low) AS from_second,
           least(if(is_last, high, end_us // 1000000 - 1), high) AS to_second
    FROM rules.stages JOIN charged USING (cluster, host, run)
    WINDOW in_order AS (PARTITION BY tenure ORDER BY start_us)
), edges AS MATERIALIZED (
    SELECT cluster, host, run, second, stage, phase, stage IN ('first_kernel', 'first_token', 'work', 'unknown') AS has_kernels,
           sum(rules.part_in(second, start_us, end_us)) AS part_us
    FROM (
        SELECT *, unnest(list_distinct([
            if(NOT is_first AND start_us % 1000000 > 0, start_us // 1000000, NULL),
            if(NOT is_last AND end_us % 1000000 > 0, end_us // 1000000, NULL)
        ])) AS second
        FROM pieces
    )
    GROUP BY cluster, host, run, second, stage, phase
), loads AS (
    SELECT cluster, host, run, second, sum(if(state = 'busy', seconds, 0)) / nullif(sum(seconds), 0) AS busy
    FROM (SELECT *, if(getvariable('whyidle_by_use'), used_seconds, gpu_seconds) AS seconds FROM rules.blocks WHERE source <> 'import')
    JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
    SEMI JOIN edges USING (cluster, host, run, second)
    GROUP BY ALL
), shared AS (
    SELECT *, part_us / sum(part_us) OVER together AS part,
           sum(if(has_kernels, part_us, 0)) OVER together / sum(part_us) OVER together AS room,
           CASE WHEN busy IS NULL OR busy <= 1e-9 OR busy >= 1 - 1e-9 THEN part
                WHEN has_kernels THEN part / greatest(room, busy)
                ELSE part * greatest(busy - room, 0) / (1 - room) / busy END AS busy_share
    FROM edges JOIN loads USING (cluster, host, run, second)
    WINDOW together AS (PARTITION BY cluster, host, run, second)
)
SELECT cluster, host, run, second // 3600 AS hour, second AS first_second, second AS last_second, stage, phase, busy_share,
       if(busy < 1 - 1e-9, greatest(part - busy_share * busy, 0) / (1 - busy), part) AS other_share
FROM shared
UNION ALL
SELECT cluster, host, run, unnest(range(from_second // 3600, to_second // 3600 + 1)), from_second, to_second, stage, phase, 1, 1
FROM pieces
WHERE from_second <= to_second;
