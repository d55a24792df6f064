-- Fills `stalls`: each spin, for as long as another rank of its job did no work.
INSERT INTO rules.stalls BY NAME
WITH seats AS MATERIALIZED (
    SELECT * EXCLUDE (jobs), unnest(jobs, recursive := true) FROM (SELECT row_number() OVER () AS seat, * FROM rules.seats)
), waiters AS MATERIALIZED (
    SELECT seats.* EXCLUDE (start_us, end_us), spins.* EXCLUDE (gpu_uuid),
           least(spins.end_us, seats.end_us) AS until_us, greatest(spins.start_us, seats.start_us) AS from_us,
           spins.start_us > seats.start_us + 1000000 AS is_change
    FROM rules.spins JOIN seats USING (gpu_uuid)
    WHERE from_us < until_us
), peers AS MATERIALIZED (
    SELECT DISTINCT seat, gpu_uuid, start_us, end_us FROM seats SEMI JOIN waiters USING (cluster, job)
), pauses AS (
    -- Whatever is not work: idle, faulted, unobserved, or for good once the rank has gone.
    SELECT seat, max(end_us) OVER (PARTITION BY seat ORDER BY start_us, end_us) AS lull_us,
           lead(start_us, 1, rules.end_us(NULL::TIMESTAMPTZ)) OVER (PARTITION BY seat ORDER BY start_us, end_us) AS lull_end_us,
           has_worked
    FROM (
        SELECT seat, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us, true AS has_worked
        FROM evidence.gpu_samples JOIN peers USING (gpu_uuid)
        WHERE busy_percent > 10 AND epoch_us(ts) >= peers.start_us AND epoch_us(ts) < peers.end_us
        UNION ALL
        SELECT seat, start_us, start_us, false FROM peers
    )
    QUALIFY lull_end_us - lull_us >= 1000000
), lulls AS MATERIALIZED (
    -- A rank that is late in every step works in bursts, which end a spin no more than they do its lull.
    SELECT seat, min(lull_us) AS lull_us, max(lull_end_us) AS lull_end_us, arg_min(has_worked, lull_us) AS has_worked
    FROM (
        SELECT *, count(if(burst_us > least(1000000, (lull_end_us - lull_us) / 2), 1, NULL)) OVER (PARTITION BY seat ORDER BY lull_us) AS lull
        FROM (SELECT *, lull_us - lag(lull_end_us) OVER (PARTITION BY seat ORDER BY lull_us) AS burst_us FROM pauses)
    )
    GROUP BY seat, lull
), pairs AS MATERIALIZED (
    SELECT own.* EXCLUDE (start_us, end_us, seat), late.host AS late_host, late.gpu_uuid AS late_gpu_uuid,
           late.gpu_index AS late_gpu_index, late.run AS late_run, late.end_us AS late_end_us, lull_us, has_worked,
           greatest(from_us, lull_us) AS start_us, least(until_us, lull_end_us) AS end_us,
           (memory_busy_percent IS NOT NULL)::INTEGER + (power_watts IS NOT NULL)::INTEGER AS signs,
           -- The others go on until the end of their step.
           has_worked AND is_change AND lull_us BETWEEN from_us - 10000000 - period_us AND from_us + 2000000 + period_us AS is_in_step
    FROM waiters AS own
    JOIN (FROM seats JOIN lulls USING (seat)) AS late
      ON late.cluster = own.cluster AND late.job = own.job AND late.gpu_uuid <> own.gpu_uuid
     AND lull_us <= until_us - 3000000 AND lull_end_us >= from_us + 3000000
    -- A rank that left long before is not awaited.
    WHERE late.end_us + 60000000 + period_us > from_us AND late.started_us < until_us AND until_us - from_us >= 3000000
      -- No collective can begin before every rank has a context, so a GPU that the job never opened is a spare.
      AND (has_worked OR late.is_held OR own.is_held IS NOT TRUE OR late.started_us < late.start_us - 60000000)
      AND (own.sureness > 1 OR (
          -- Ranks start together. Replicas listen on the same port, and ids or teams tell two jobs apart.
          (own.run IS NULL OR abs(own.started_us - late.started_us) < 300000000)
          AND list_has_any(own.ports, late.ports) IS NOT TRUE AND (own.job_id <> late.job_id) IS NOT TRUE
          AND (own.labels['team'] <> late.labels['team']) IS NOT TRUE
      ))
), memories AS (
    -- Ranks hold about the same memory, which is all that a log has to tell one that never worked from a free GPU.
    SELECT gpu_uuid, late_gpu_uuid, start_us,
           median(memory_used_bytes) FILTER (polled = gpu_uuid) AS own_bytes,
           median(memory_used_bytes) FILTER (polled = late_gpu_uuid) AS late_bytes
    FROM (
        SELECT DISTINCT gpu_uuid, late_gpu_uuid, start_us, period_us, unnest([gpu_uuid, late_gpu_uuid]) AS polled
        FROM pairs WHERE run IS NULL AND signs = 2
    )
    JOIN (SELECT gpu_uuid AS polled, epoch_us(ts) AS polled_us, memory_used_bytes FROM evidence.gpu_states) USING (polled)
    WHERE polled_us BETWEEN start_us AND start_us + 3000000 + period_us
    GROUP BY gpu_uuid, late_gpu_uuid, start_us
), feeders AS (
    SELECT recording_id, gpu_uuid, start_us, end_us, count(DISTINCT second) >= 0.8 * (end_us - start_us) / 1e6 AS is_in_cuda
    FROM (SELECT DISTINCT recording_id, gpu_uuid, start_us, end_us FROM pairs)
    JOIN (SELECT DISTINCT recording_id, gpu_uuid, process FROM rules.holds) USING (recording_id, gpu_uuid)
    JOIN rules.cuda_signs USING (recording_id, process)
    WHERE second BETWEEN start_us // 1000000 AND end_us // 1000000
    GROUP BY recording_id, gpu_uuid, start_us, end_us
), judged AS MATERIALIZED (
    -- The late rank is the most surely tied, and then the first to stop of those that worked until lately.
    SELECT *, row_number() OVER (
               ORDER BY is_imported, sureness DESC, (has_worked AND lull_us > from_us - 60000000 - period_us) DESC, has_worked DESC,
                        lull_us, late_host, late_gpu_uuid, recording_id, run, job
           ) AS place
    FROM pairs
    LEFT JOIN memories USING (gpu_uuid, late_gpu_uuid, start_us)
    LEFT JOIN feeders USING (recording_id, gpu_uuid, start_us, end_us)
    JOIN (SELECT late_gpu_uuid, count(DISTINCT gpu_uuid) AS waiting FROM pairs GROUP BY ALL) USING (late_gpu_uuid)
    -- TensorFlow holds every GPU and works on one, so a rank that never worked takes more to be called late.
    WHERE (has_worked OR (is_pinned AND (waiting > 1 OR coalesce(memory_busy_percent, 0) < 1)))
      AND CASE WHEN signs = 0 THEN sureness > 1 AND is_in_step AND is_in_cuda
               WHEN sureness > 1 THEN true
               -- With samples minutes apart, any two changes can seem to be in step.
               WHEN is_in_step AND (period_us <= 90000000 OR (is_pinned AND memory_busy_percent < 1)) THEN true
               WHEN run IS NULL THEN signs = 2 AND is_pinned AND own_bytes > 1e9 AND late_bytes BETWEEN 0.8 * own_bytes AND 1.25 * own_bytes
               ELSE signs = 2 AND (late_host <> host OR job LIKE 'port %') END
)
SELECT recording_id, cluster, host, gpu_uuid, run, workload, late_host, late_gpu_uuid, late_gpu_index, late_run, late_end_us,
       greatest(judged.start_us, wanted.start_us) AS start_us, least(judged.end_us, wanted.end_us) AS end_us,
       memory_busy_percent, power_watts, is_in_cuda, split_part(job, ' ', 1) AS tie,
       CASE WHEN is_imported OR sureness = 1 THEN 'low'
            ELSE ['low', 'low', 'medium', 'high'][1 + signs + coalesce(is_in_cuda, false)::INTEGER] END AS confidence
FROM (
    FROM judged ANTI JOIN judged AS better
      ON better.gpu_uuid = judged.gpu_uuid AND better.place < judged.place
     AND better.start_us < judged.end_us AND better.end_us > judged.start_us
) AS judged
JOIN rules.wanted USING (recording_id, gpu_uuid)
WHERE judged.start_us < wanted.end_us AND judged.end_us > wanted.start_us;
