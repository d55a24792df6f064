-- One row per life that had a GPU: when its first context was made.
--
-- NVML shows it between two polls. It took the leader's time in the driver around then, and at least
-- one CPU sample's. The signs of loading before and after it narrow that down.
CREATE OR REPLACE TABLE rules.contexts AS
WITH listed AS MATERIALIZED (
    SELECT life, spawn_us, held_us AS after_us, least(coalesce(listed_us, held_us + 1000000), first_us + 200000) AS by_us, first_us
    FROM rules.lives
    LEFT JOIN (SELECT recording_id, process, epoch_us(min(ts)) AS listed_us FROM evidence.gpu_holders GROUP BY ALL) USING (recording_id, process)
    LEFT JOIN (SELECT DISTINCT life, first_us FROM rules.kernels) USING (life)
    WHERE is_seen AND held_us IS NOT NULL
), spells AS (
    SELECT life, kind, start_us, end_us, at_us,
           coalesce(start_us > max(end_us) OVER (
               PARTITION BY life, kind = 'growth' ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
           ), true) AS begins
    FROM rules.load_signs
    WHERE is_load
), bounded AS MATERIALIZED (
    SELECT life, after_us, by_us, spawn_us, first_us,
           min(start_us) FILTER (kind <> 'growth' AND begins AND start_us > after_us) AS next_us,
           max(end_us) FILTER (kind <> 'growth' AND end_us <= by_us AND start_us < after_us) AS last_us,
           greatest(after_us - 5000000, spawn_us, least(last_us - 500000, after_us)) AS from_us,
           least(by_us + 5000000, first_us, next_us + 500000, min(at_us) FILTER (kind = 'growth')) AS to_us
    FROM listed LEFT JOIN spells USING (life)
    GROUP BY life, after_us, by_us, spawn_us, first_us
), driven AS (
    SELECT life, sum(part_us)::BIGINT AS length_us, min(second) AS second, arg_min(part_us, second) AS first_part_us
    FROM (
        SELECT life, second, least(driver_us, rules.part_in(second, from_us, to_us)) AS part_us
        FROM rules.efforts JOIN bounded USING (life)
        WHERE driver_us > 30000
    )
    WHERE part_us > 0
    GROUP BY life
), placed AS (
    SELECT *, greatest(length_us, 20000) AS took_us,
           CASE WHEN next_us <= by_us THEN next_us
                WHEN last_us > after_us THEN last_us + took_us
                ELSE (after_us + by_us) // 2 END - took_us AS guess_us,
           CASE WHEN second IS NULL THEN guess_us
                WHEN length_us > first_part_us THEN (second + 1) * 1000000 - first_part_us
                ELSE least(greatest(guess_us, second * 1000000), (second + 1) * 1000000 - took_us) END AS likely_us
    FROM bounded LEFT JOIN driven USING (life)
)
SELECT life, greatest(spawn_us, least(greatest(likely_us, after_us - took_us), by_us, first_us - took_us)) AS context_us,
       context_us + took_us AS context_end_us
FROM placed;
