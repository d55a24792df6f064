-- One row, or none if the side has no time. `seconds` is the recorded part of those in which it has any GPU time.
WITH clock AS (
    SELECT greatest(to_us - greatest(from_us, max(to_us) OVER earlier), 0) / 1e6 AS part
    FROM (
        SELECT DISTINCT greatest(second * 1000000, start_us) AS from_us, least(end_second * 1000000, end_us) AS to_us
        FROM rules.compared_time JOIN rules.wanted USING (recording_id, gpu_uuid)
    )
    WINDOW earlier AS (ORDER BY from_us, to_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT min(second) * 1000000 AS start_us, max(end_second) * 1000000 AS end_us,
       (SELECT coalesce(sum(part), 0) FROM clock) AS seconds,
       count(DISTINCT gpu_uuid) AS gpus,
       count(DISTINCT run) AS runs,
       string_agg(DISTINCT gpu_model, ', ' ORDER BY gpu_model) AS gpu_models,
       sum(gpu_seconds) AS gpu_seconds,
       sum(if(state = 'busy', gpu_seconds, 0)) AS busy_seconds,
       sum(cost) AS cost,
       sum(if(state = 'idle', cost, cost * 0)) AS idle_cost,
       sum(unpriced_seconds) AS unpriced_seconds,
       coalesce(bool_or(gpu_model ILIKE '%simulated%'), false) AS simulated
FROM rules.compared_time
HAVING count(*) > 0
