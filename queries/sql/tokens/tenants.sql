-- One row per replica and `piece`: a stretch of one run's time on one device, in which the replicas that pay for
-- it, and their statuses, stay the same.
--
-- Time with no replica goes to the next to come, and that after the last to the last. A run may do other work on the
-- GPU before or after it serves, which ends the server's part. A pod whose annotation names the server does no other.
CREATE TABLE tokens.tenants AS
WITH placed AS (
    SELECT replica, device, run, came_us, went_us, is_annotated,
           min(came_us) OVER seat AS first_us, max(went_us) OVER seat AS last_us,
           max(went_us) OVER (seat ORDER BY came_us RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW EXCLUDE GROUP) AS vacated_us
    FROM tokens.replicas JOIN tokens.seats USING (instance)
    WINDOW seat AS (PARTITION BY device, run)
), other_work AS (
    SELECT device, run, max(end_us) FILTER (start_us < first_us) AS before_us, min(start_us) FILTER (end_us > last_us) AS after_us
    FROM (FROM tokens.holds ANTI JOIN evidence.server_holders USING (recording_id, process) WHERE instance IS NULL)
    JOIN (SELECT DISTINCT device, run, first_us, last_us FROM placed WHERE NOT is_annotated) USING (device, run)
    GROUP BY ALL
), stays AS (
    SELECT replica, device, run, least(came_us, coalesce(vacated_us, before_us, 0)) AS from_us,
           if(went_us = last_us, greatest(went_us, coalesce(after_us, rules.end_us(NULL::TIMESTAMPTZ))), went_us) AS to_us
    FROM placed LEFT JOIN other_work USING (device, run)
), parts AS MATERIALIZED (
    SELECT replica, device, run, status, start_us AS spell_us, greatest(from_us, start_us) AS part_start_us, least(to_us, end_us) AS part_end_us
    FROM stays JOIN tokens.spells USING (replica)
    WHERE part_start_us < part_end_us
), pieces AS (
    SELECT row_number() OVER (ORDER BY device, run, start_us) AS piece, *,
           lead(start_us) OVER (PARTITION BY device, run ORDER BY start_us) AS end_us
    FROM (SELECT DISTINCT device, run, unnest([part_start_us, part_end_us]) AS start_us FROM parts)
)
SELECT pieces.*, replica, status, spell_us
FROM pieces JOIN parts USING (device, run)
WHERE start_us >= part_start_us AND end_us <= part_end_us;
