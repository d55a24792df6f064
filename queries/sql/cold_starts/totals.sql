-- One row. Time and cost are those of every attempt of every chosen start, whatever its outcome.
WITH counted AS (
    SELECT count(*) FILTER (outcome = 'ready') AS starts,
           count(*) FILTER (outcome = 'failed') AS failed,
           count(*) FILTER (outcome = 'partial') AS partial,
           epoch_us(min(started_at)) AS first_start_us,
           epoch_us(max(started_at)) AS last_start_us,
           coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated,
           (SELECT count(*) FROM rules.chosen_starts WHERE NOT is_chosen) AS earlier
    FROM rules.chosen_starts
    WHERE is_chosen
), charged AS (
    -- The view's own figures are the mean of a run's attempts.
    SELECT coalesce(sum(gpu_seconds), 0) AS gpu_seconds, sum(cost) AS cost,
           coalesce(sum(gpu_seconds) FILTER (cost IS NULL), 0) / 3600 AS unpriced_hours
    FROM rules.priced_blocks SEMI JOIN (SELECT cluster, host, run FROM rules.chosen_starts WHERE is_chosen) USING (cluster, host, run)
    WHERE rules.is_start(stage)
)
FROM counted, charged
