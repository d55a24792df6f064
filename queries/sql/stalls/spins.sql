-- One row per recording, GPU and stretch in which it read busy and nothing showed that it worked.
CREATE TABLE rules.spins AS
SELECT recording_id, gpu_uuid, min(start_us) AS start_us, max(end_us) AS end_us, arg_max(period_us, samples) AS period_us,
       weighted_avg(memory_busy_percent, samples) AS memory_busy_percent, weighted_avg(power_watts, samples) AS power_watts,
       -- Light work can pass for a spin, but seldom without a pause.
       weighted_avg(busy_percent, end_us - start_us) >= 98.5 AS is_pinned
FROM (
    SELECT *, count(if(gap_us > 1000000, 1, NULL)) OVER (PARTITION BY recording_id, gpu_uuid ORDER BY start_us) AS spin
    FROM (SELECT *, start_us - lag(end_us) OVER (PARTITION BY recording_id, gpu_uuid ORDER BY start_us) AS gap_us FROM rules.spin_parts)
)
GROUP BY recording_id, gpu_uuid, spin
HAVING max(end_us) - min(start_us) >= 3000000;

-- The plainest spins that are in no stall, as far as they were asked for.
CREATE VIEW rules.lone_spins AS
SELECT recording_id, cluster, host, gpu_uuid, period_us, memory_busy_percent, power_watts,
       greatest(spins.start_us, wanted.start_us) AS start_us, least(spins.end_us, wanted.end_us) AS end_us
FROM rules.spins
ANTI JOIN rules.stalls ON stalls.gpu_uuid = spins.gpu_uuid AND stalls.start_us < spins.end_us AND stalls.end_us > spins.start_us
JOIN rules.wanted USING (recording_id, gpu_uuid)
JOIN rules.coverage USING (recording_id, gpu_uuid)
WHERE is_pinned AND memory_busy_percent < 1 AND power_watts IS NOT NULL
  AND spins.start_us < wanted.end_us AND spins.end_us > wanted.start_us;
