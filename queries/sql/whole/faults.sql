-- One row per time in which a card, or one slice of it, had a fatal Xid and had not recovered.
--
-- It has recovered when it works again, when it is reset, or when its host boots. The first Xid of
-- several is the reason for the rest. Any recording's word counts, so a fault outlives the agent.
-- An import's does not where an agent watched, since an exporter repeats a lost card's last reading.
CREATE TABLE rules.faults AS
WITH overruled AS (
    SELECT imports.recording_id AS import_id, gpu_uuid AS card, agents.own_start_us AS from_us, agents.end_us AS to_us
    FROM rules.coverage AS imports JOIN rules.coverage AS agents USING (gpu_uuid)
    WHERE imports.source = 'import' AND agents.source <> 'import'
), xids AS MATERIALIZED (
    SELECT gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, xid, epoch_us(ts) AS start_us
    FROM evidence.events
    ANTI JOIN overruled ON import_id = recording_id AND card = gpu_uuid AND epoch_us(ts) BETWEEN from_us AND to_us
    WHERE kind IN ('xid', 'xid_standing') AND rules.is_fatal(xid)
), signs AS (
    -- The sample after an Xid can still hold the work that it ended.
    SELECT gpu_uuid, device, epoch_us(ts) AS end_us, end_us - 1000000 AS ends_xids_until_us
    FROM rules.all_samples SEMI JOIN xids USING (gpu_uuid)
    ANTI JOIN overruled ON import_id = recording_id AND card = gpu_uuid AND epoch_us(ts) BETWEEN from_us AND to_us
    WHERE busy_percent > 0
    UNION ALL
    SELECT gpu_uuid, NULL, end_us, end_us
    FROM (
        SELECT gpu_uuid, epoch_us(ts) AS end_us FROM evidence.events WHERE kind = 'gpu_reset'
        UNION ALL
        -- The energy counter starts again with the driver. Two recordings' polls may be out of order.
        SELECT gpu_uuid, epoch_us(ts)
        FROM evidence.gpu_states SEMI JOIN xids USING (gpu_uuid)
        WHERE energy_mj IS NOT NULL
        QUALIFY energy_mj < lag(energy_mj) OVER (PARTITION BY gpu_uuid ORDER BY ts) / 2
        UNION ALL
        SELECT gpu_uuid, start_us
        FROM rules.coverage
        JOIN (SELECT recording_id, any_value(boot_id) AS boot_id FROM evidence.recordings GROUP BY ALL) USING (recording_id)
        WHERE source <> 'import'
        QUALIFY boot_id <> lag(boot_id) OVER (PARTITION BY gpu_uuid ORDER BY start_us)
    )
), recoveries AS (
    SELECT faulty.device, end_us, ends_xids_until_us
    FROM (SELECT DISTINCT gpu_uuid, device FROM xids) AS faulty JOIN signs USING (gpu_uuid)
    WHERE signs.device IS NULL OR faulty.device IN (gpu_uuid, signs.device)
)
SELECT gpu_uuid, xids.device, arg_min(xid, (start_us, xid)) AS xid, min(start_us) AS start_us,
       coalesce(recoveries.end_us, rules.end_us(NULL::TIMESTAMPTZ)) AS end_us
FROM xids ASOF LEFT JOIN recoveries ON recoveries.device = xids.device AND start_us <= ends_xids_until_us
GROUP BY gpu_uuid, xids.device, recoveries.end_us;
