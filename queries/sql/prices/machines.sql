-- One row per recording: the machine that it was made on, and how many GPUs share that machine's price.
--
-- A command that is recorded in a container may know neither the machine nor all its GPUs, so a
-- daemon that watched one of its GPUs meanwhile speaks for it. What a recording still lacks comes from
-- another of those GPUs, or of the same boot.
CREATE TABLE rules.machines AS
WITH own AS MATERIALIZED (
    FROM rules.coverage JOIN (
        SELECT recording_id, any_value(kind) = 'agent' AS is_daemon, any_value(boot_id) AS boot_id
        FROM evidence.recordings GROUP BY recording_id
    ) USING (recording_id)
), witnesses AS (
    SELECT own.recording_id, own.start_us, own.end_us, own.boot_id,
           other.cluster, other.host, other.instance_id, other.instance_type, other.capacity_type, other.region,
           (other.is_daemon, other.recording_id = own.recording_id, other.recording_id) AS say
    FROM own JOIN own AS other
      ON other.gpu_uuid = own.gpu_uuid
     AND (other.recording_id = own.recording_id OR (other.start_us < own.end_us AND other.end_us > own.start_us))
), told AS (
    SELECT recording_id, min(start_us) AS start_us, max(end_us) AS end_us, any_value(boot_id) AS boot_id,
           arg_max(COLUMNS('^(cluster|host|instance_id|instance_type|capacity_type|region)$'), say)
    FROM witnesses
    GROUP BY recording_id
), known AS (
    SELECT recording_id, start_us, end_us, cluster, host,
           coalesce(instance_id, max(instance_id) OVER same_boot) AS instance_id,
           coalesce(instance_type, max(instance_type) OVER same_boot) AS instance_type,
           coalesce(capacity_type, max(capacity_type) OVER same_boot) AS capacity_type,
           coalesce(region, max(region) OVER same_boot) AS region
    FROM told
    WINDOW same_boot AS (PARTITION BY cluster, host, coalesce(boot_id, recording_id))
), spells AS (
    -- A card that was replaced between two recordings is not a further card.
    SELECT *, count(if(follows_a_gap, 1, NULL)) OVER (PARTITION BY machine ORDER BY start_us) AS spell
    FROM (
        SELECT *, start_us >= max(end_us) OVER (
            PARTITION BY machine ORDER BY start_us, end_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS follows_a_gap
        FROM (SELECT *, coalesce(lower(instance_id), cluster || chr(10) || host) AS machine FROM known)
    )
)
SELECT recording_id, start_us, end_us, cluster, host, instance_id, lower(instance_id) AS instance,
       instance_type, capacity_type, region, gpu_count
FROM spells JOIN (
    SELECT machine, spell, count(DISTINCT gpu_uuid) AS gpu_count
    FROM spells JOIN (SELECT recording_id, gpu_uuid FROM own) USING (recording_id)
    GROUP BY ALL
) USING (machine, spell);
