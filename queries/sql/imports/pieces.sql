-- One row per import, device and `piece` of an hour in which nothing changes but its utilization.
--
-- Time in which it is outranked is left out. All imports of a card are cut at the same moments, so that
-- exactly one can win each piece.

-- One row per import, card, hour and thing that holds for a time.
CREATE TABLE rules.import_facts AS
SELECT *, unnest(rules.hours_of(start_us, end_us)) AS hour
FROM (
    SELECT 'slice' AS fact, recording_id, gpu_uuid, device, mig_uuid, fraction, start_us, end_us FROM rules.slices
    UNION ALL BY NAME
    SELECT 'allocation' AS fact, recording_id, gpu_uuid, device, run, workload, units, start_us, end_us FROM rules.allocations
    UNION ALL BY NAME
    SELECT 'gap' AS fact, recording_id, gpu_uuid, reason, gaps.start_us, gaps.end_us
    FROM rules.gaps JOIN rules.wanted USING (recording_id)
    UNION ALL BY NAME
    SELECT 'lull' AS fact, recording_id, gpu_uuid, run, port AS reason, lulls.start_us, lulls.end_us
    FROM rules.lulls JOIN (SELECT DISTINCT recording_id, run, gpu_uuid FROM rules.allocations) USING (recording_id, run)
) SEMI JOIN rules.imports USING (recording_id);

CREATE TABLE rules.import_pieces AS
WITH covers AS MATERIALIZED (
    -- These are the time that was asked for, cut at each hour and change of price.
    SELECT recording_id, gpu_uuid, hour, start_us, end_us FROM rules.price_pieces SEMI JOIN rules.imports USING (recording_id)
), holes AS (
    -- Where imports overlap, the moments at which the readings of one begin or end.
    SELECT gpu_uuid, at_us
    FROM (
        SELECT rival, at_us
        FROM (
            SELECT rival, unnest([epoch_us(ts), epoch_us(end_ts)]) AS at_us, unnest([1, -1]) AS step
            FROM rules.all_samples JOIN rules.contested USING (recording_id, gpu_uuid)
            WHERE busy_percent IS NOT NULL
        )
        GROUP BY ALL
        HAVING sum(step) <> 0
    ) JOIN rules.contested USING (rival)
), cuts AS (
    SELECT gpu_uuid, from_us, from_us // 3600000000 AS hour, lead(from_us) OVER (PARTITION BY gpu_uuid ORDER BY from_us) AS to_us
    FROM (
        SELECT DISTINCT gpu_uuid, unnest([start_us, end_us]) AS from_us
        FROM (
            SELECT gpu_uuid, start_us, end_us FROM covers
            UNION ALL
            SELECT gpu_uuid, start_us, end_us FROM rules.outranked
            UNION ALL
            SELECT gpu_uuid, start_us, end_us FROM rules.import_facts
            UNION ALL
            SELECT gpu_uuid, start_us, end_us FROM rules.faults
            UNION ALL
            SELECT gpu_uuid, at_us, at_us FROM holes
            UNION ALL
            FROM (SELECT DISTINCT gpu_uuid FROM covers), (SELECT DISTINCT from_us, to_us FROM rules.team_list)
        )
    )
    WHERE from_us IS NOT NULL
), free AS (
    SELECT recording_id, cuts.*
    FROM cuts
    JOIN covers ON covers.gpu_uuid = cuts.gpu_uuid AND covers.hour = cuts.hour AND from_us >= covers.start_us AND from_us < covers.end_us
    ANTI JOIN rules.outranked ON outranked.gpu_uuid = cuts.gpu_uuid AND from_us >= outranked.start_us AND from_us < outranked.end_us
), devices AS (
    SELECT free.*, mig_uuid, coalesce(device, free.gpu_uuid) AS device, coalesce(fraction, 1) AS fraction
    FROM free LEFT JOIN (FROM rules.import_facts WHERE fact = 'slice') AS slices
      ON slices.recording_id = free.recording_id AND slices.gpu_uuid = free.gpu_uuid AND slices.hour = free.hour
     AND from_us >= start_us AND from_us < end_us
), faulty AS (
    SELECT devices.*, 'Xid ' || arg_min(xid, start_us) AS fault
    FROM devices LEFT JOIN rules.faults
      ON faults.gpu_uuid = devices.gpu_uuid AND faults.device IN (devices.gpu_uuid, devices.device) AND from_us >= start_us AND from_us < end_us
    GROUP BY ALL
)
SELECT row_number() OVER () AS piece, *, mig_uuid IS NULL AND device <> gpu_uuid AS is_uncarved
FROM (
    SELECT faulty.*, max(reason) AS gap
    FROM faulty LEFT JOIN (FROM rules.import_facts WHERE fact = 'gap') AS gaps
      ON gaps.recording_id = faulty.recording_id AND gaps.gpu_uuid = faulty.gpu_uuid AND gaps.hour = faulty.hour
     AND from_us >= start_us AND from_us < end_us
    GROUP BY ALL
);
