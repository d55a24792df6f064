-- One row per instance and unbroken time in which recordings show it to be up. A daemon's boot counts whole.
CREATE OR REPLACE TABLE rules.sightings AS
WITH seen AS (
    SELECT lower(max(instance_id)) AS instance, epoch_us(min(ts)) AS start_us, epoch_us(max(end_ts)) AS end_us
    FROM (FROM evidence.recordings UNION ALL BY NAME FROM rules.recordings_around)
    GROUP BY cluster_name, host_name, coalesce(if(kind = 'agent', boot_id, NULL), recording_id)
    UNION ALL
    SELECT instance, start_us, end_us FROM rules.machines
), starts AS (
    SELECT *, start_us > max(end_us) OVER (
        PARTITION BY instance ORDER BY start_us, end_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS follows_a_gap
    FROM seen
    WHERE instance IS NOT NULL
)
SELECT instance, min(start_us) AS start_us, max(end_us) AS end_us
FROM (SELECT *, count(if(follows_a_gap, 1, NULL)) OVER (PARTITION BY instance ORDER BY start_us) AS spell FROM starts)
GROUP BY instance, spell;
