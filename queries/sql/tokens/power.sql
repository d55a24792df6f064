-- One row per recording, GPU that serves, and second: the whole card's mean power. An import has one
-- for the first second of each minute, which stands for all of it.
--
-- Between two polls that is the growth of the energy counter. Where the card has none, or it began again or jumped,
-- it is the mean of the two readings of power, if those are close enough in time.
CREATE VIEW tokens.power AS
WITH polls AS (
    SELECT recording_id, gpu_uuid, epoch_us(lag(ts) OVER in_order) AS start_us, epoch_us(ts) AS end_us,
           (energy_mj - lag(energy_mj) OVER in_order) * 1e3 / nullif(end_us - start_us, 0) AS counted_watts,
           min(energy_mj) OVER card < max(energy_mj) OVER card AS has_counter,
           (power_mw / 1e3 + coalesce(lag(power_mw) OVER in_order, power_mw) / 1e3) / 2 AS read_watts
    FROM evidence.gpu_states SEMI JOIN tokens.seats USING (gpu_uuid)
    WINDOW card AS (PARTITION BY recording_id, gpu_uuid), in_order AS (PARTITION BY recording_id, gpu_uuid ORDER BY ts)
), seconds AS (
    SELECT *, unnest(range(start_us // step_us * step_us, end_us, step_us)) AS step_start_us
    FROM (
        SELECT recording_id, gpu_uuid, start_us, end_us, if(recording_id IN (SELECT recording_id FROM rules.imports), 60000000, 1000000) AS step_us,
               CASE WHEN has_counter AND counted_watts BETWEEN 0 AND 10000 THEN counted_watts
                    WHEN end_us - start_us <= 60000000 THEN read_watts END AS watts
        FROM polls
    )
    WHERE watts IS NOT NULL AND start_us < end_us
)
SELECT recording_id, gpu_uuid, step_start_us // 1000000 AS metered_second,
       weighted_avg(watts, rules.overlap_us(start_us, end_us, step_start_us, step_start_us + step_us)) AS watts
FROM seconds
GROUP BY ALL;
