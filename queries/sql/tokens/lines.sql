-- One row per replica, minute, owner and GPU model, priced time apart from unpriced. The row has the part of the
-- minute's work from `before` to `upto`, by its GPU time. Work that no GPU time pays for has a row of its own.
CREATE TABLE tokens.lines AS
WITH charged AS MATERIALIZED (
    SELECT replica, minute, team, namespace, workload, run, gpu_model, currency, is_unpriced,
           coalesce(sum(seconds) FILTER (is_known), 0) AS gpu_seconds,
           coalesce(sum(seconds) FILTER (is_known AND state = 'busy'), 0) AS busy_seconds,
           coalesce(sum(seconds) FILTER (is_known AND state = 'unobserved'), 0) AS unobserved_seconds,
           coalesce(sum(seconds) FILTER (is_known AND is_down), 0) AS down_seconds,
           coalesce(sum(seconds) FILTER (NOT is_known), 0) AS unscraped_seconds,
           coalesce(sum(seconds) FILTER (status = 'counted'), 0) AS up_seconds,
           coalesce(sum(seconds) FILTER (status = 'counted' AND state = 'idle' AND cause <> 'allocated_unused'), 0) AS up_idle_seconds,
           coalesce(sum(seconds) FILTER (status IN ('down', 'quiet')), 0) AS silent_seconds,
           sum(money) FILTER (is_known) AS cost,
           sum(money * (state = 'busy')::INTEGER) FILTER (is_known) AS busy_cost,
           sum(money * is_down::INTEGER) FILTER (is_known) AS down_cost,
           sum(money * (NOT is_known)::INTEGER) AS unscraped_cost,
           sum(energy_joules) FILTER (is_known) AS energy_joules,
           coalesce(sum(metered_seconds) FILTER (is_known), 0) AS metered_seconds
    FROM (SELECT * RENAME (gpu_seconds AS seconds, cost AS money), status <> 'unscraped' AS is_known FROM tokens.charges)
    GROUP BY ALL
), unpaid AS (
    SELECT replica, minute, team, namespace, workload, lives.run, gpu_model
    FROM tokens.work
    ANTI JOIN (FROM charged WHERE up_seconds > 0) USING (replica, minute)
    JOIN tokens.lives USING (recording_id, server)
    LEFT JOIN (
        SELECT instance, min(gpu_model) AS gpu_model FROM tokens.seats JOIN rules.coverage USING (gpu_uuid) GROUP BY ALL
    ) USING (instance)
    LEFT JOIN rules.payers
      ON payers.recording_id = work.recording_id AND payers.run = lives.run
     AND payers.start_us <= minute * 60000000 AND payers.end_us > minute * 60000000
    QUALIFY row_number() OVER (PARTITION BY replica, minute ORDER BY workload) = 1
), silent_clock AS (
    -- How long it was down or quiet with a GPU, however many it had.
    SELECT replica, minute, max(seconds) AS silent_clock_seconds
    FROM (
        SELECT replica, minute, device, sum(piece_us) / 1e6 AS seconds
        FROM (
            SELECT replica, minute, device, piece, max(last_us) - min(first_us) AS piece_us
            FROM tokens.charges
            WHERE status IN ('down', 'quiet')
            GROUP BY ALL
        )
        GROUP BY ALL
    )
    GROUP BY ALL
), listed AS (
    SELECT row_number() OVER (ORDER BY replica, minute, run, team, gpu_model, is_unpriced) AS line, *, coalesce(up_seconds, 1) AS weight
    FROM (FROM charged UNION ALL BY NAME FROM unpaid)
), summed AS (
    SELECT *, sum(weight) OVER (together ORDER BY line) AS so_far,
           silent_clock_seconds * silent_seconds / nullif(sum(silent_seconds) OVER together, 0) AS uncounted_seconds
    FROM listed LEFT JOIN silent_clock USING (replica, minute)
    WINDOW together AS (PARTITION BY replica, minute)
)
SELECT * EXCLUDE (weight, so_far, silent_seconds, silent_clock_seconds, is_unpriced),
       lag(so_far, 1, 0) OVER (together ORDER BY line) / nullif(max(so_far) OVER together, 0) AS before,
       so_far / nullif(max(so_far) OVER together, 0) AS upto
FROM summed
WINDOW together AS (PARTITION BY replica, minute);
