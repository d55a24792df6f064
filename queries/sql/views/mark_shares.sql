-- One row per recording, device, owner, second and list of marks: its shares of that second's busy, idle and
-- unobserved time. Each adds up to one.
--
-- A second with several lists is divided by the GPU's samples. A sample that spans several is divided by how
-- busy each mark usually is: in that minute's samples that lie wholly inside it. A mark with none takes the rest.
CREATE VIEW rules.mark_shares AS
WITH parts AS MATERIALIZED (
    SELECT *, to_us - from_us < 1000000 AS is_partial
    FROM (
        SELECT recording_id, device, run, marks, unnest(rules.seconds_of(start_us, end_us)) AS second,
               greatest(start_us, second * 1000000) AS from_us, least(end_us, (second + 1) * 1000000) AS to_us
        FROM rules.mark_pieces
    )
), samples AS (
    SELECT recording_id, device, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, least(busy_percent, 100) / 100 AS busy,
           unnest(rules.seconds_of(start_us, end_us)) AS second
    FROM rules.samples SEMI JOIN parts USING (recording_id, device)
    WHERE busy_percent IS NOT NULL
), cells AS (
    SELECT recording_id, device, run, second, marks, start_us, end_us, busy,
           sum(least(end_us, to_us) - greatest(start_us, from_us))::DOUBLE AS cell_us
    FROM parts JOIN samples USING (recording_id, device, second)
    WHERE is_partial AND start_us < to_us AND end_us > from_us
    GROUP BY ALL
), habits AS (
    SELECT *, avg(busy) FILTER (cell_us = end_us - start_us) OVER (PARTITION BY recording_id, device, run, second // 60, marks[-1]) AS usual
    FROM cells
), guessed AS (
    SELECT *, sum(cell_us) OVER one_sample AS all_us, busy * all_us AS measured_us,
           coalesce(usual, least(greatest(
               (measured_us - coalesce(sum(usual * cell_us) OVER one_sample, 0)) / sum(cell_us) FILTER (usual IS NULL) OVER one_sample,
           0), 1)) AS guess
    FROM habits
    WINDOW one_sample AS (PARTITION BY recording_id, device, run, second, start_us, end_us)
), fitted AS (
    -- Scales the guesses' busy time down, or their idle time, until they match the sample.
    SELECT *, sum(guess * cell_us) OVER (PARTITION BY recording_id, device, run, second, start_us, end_us) AS guessed_us,
           CASE WHEN measured_us < guessed_us THEN guess * measured_us / guessed_us
                WHEN measured_us > guessed_us THEN 1 - (1 - guess) * (all_us - measured_us) / (all_us - guessed_us)
                ELSE guess END AS fit
    FROM guessed
), weights AS (
    SELECT recording_id, device, run, second, marks, sum(length_us) AS length_us, round(sum(busy_us)) AS busy_us,
           round(sum(sampled_us - busy_us)) AS idle_us, greatest(sum(length_us - sampled_us), 0) AS unobserved_us
    FROM (
        SELECT recording_id, device, run, second, marks, to_us - from_us AS length_us, 0 AS sampled_us, 0 AS busy_us FROM parts
        UNION ALL
        SELECT recording_id, device, run, second, marks, 0, cell_us, fit * cell_us FROM fitted
    )
    GROUP BY ALL
)
SELECT recording_id, device, run, second, marks, length_us / sum(length_us) OVER one_second AS share,
       coalesce(busy_us / nullif(sum(busy_us) OVER one_second, 0), share) AS busy_share,
       coalesce(idle_us / nullif(sum(idle_us) OVER one_second, 0), share) AS idle_share,
       coalesce(unobserved_us / nullif(sum(unobserved_us) OVER one_second, 0), share) AS unobserved_share
FROM weights
WINDOW one_second AS (PARTITION BY recording_id, device, run, second);
