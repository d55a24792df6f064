-- One row per recording that can bear on the ledger of the selection. It is pulled with all that it has
-- on the days that were read: the feeder, the kind of a server and the phases are decided from all of that.
CREATE SCHEMA IF NOT EXISTS pull;
SET TimeZone = 'UTC';
SET VARIABLE whyidle_all_files = (SELECT list(pattern) FROM rules.files WHERE table_name <> 'around');

CREATE OR REPLACE TABLE pull.recordings AS
WITH cards AS MATERIALIZED (
    FROM rules.coverage JOIN (
        SELECT recording_id, any_value(kind) = 'agent' AS is_daemon FROM evidence.recordings GROUP BY ALL
    ) USING (recording_id)
), chosen AS MATERIALIZED (
    FROM cards SEMI JOIN rules.wanted USING (recording_id)
), neighbours AS (
    SELECT cards AS other, chosen AS own FROM cards JOIN chosen USING (cluster, host)
    UNION ALL
    -- A command in a container may know its host by another name.
    SELECT cards, chosen FROM cards JOIN chosen USING (gpu_uuid)
), runs AS (
    SELECT recording_id, cluster, host, run
    FROM rules.runs JOIN (SELECT DISTINCT recording_id, cluster, host FROM cards) USING (recording_id)
)
SELECT other.recording_id
FROM neighbours
WHERE (other.start_us < own.end_us AND other.end_us > own.start_us)
   -- Downtime begins where the daemon's last recording ended.
   OR other.is_daemon
   -- A fault lasts until any recording sees the GPU work.
   OR other.gpu_uuid IN (SELECT gpu_uuid FROM evidence.events WHERE xid IS NOT NULL)
   -- It knows what the machine is, and so what it costs.
   OR (other.instance_id IS NOT NULL AND own.instance_id IS NULL) OR (other.instance_type IS NOT NULL AND own.instance_type IS NULL)
   OR (other.capacity_type IS NOT NULL AND own.capacity_type IS NULL) OR (other.region IS NOT NULL AND own.region IS NULL)
   OR getvariable('whyidle_has_bill')
UNION
-- A run that began earlier.
SELECT recording_id FROM runs SEMI JOIN (FROM runs SEMI JOIN chosen USING (recording_id)) AS own USING (cluster, host, run)
UNION
-- The other ranks of a job may still wait for a host that has just gone.
SELECT recording_id FROM cards, rules.scope WHERE run IS NULL AND end_us BETWEEN since_us - 300000000 AND since_us
UNION
-- A bill charges for every machine, and a recording that saw no GPU can still say why.
SELECT recording_id FROM evidence.recordings, rules.scope
WHERE run IS NULL AND (getvariable('whyidle_has_bill') OR (
    recording_id NOT IN (SELECT recording_id FROM cards)
    AND coalesce(epoch_us(end_ts) >= since_us, true) AND coalesce(epoch_us(ts) < until_us, true)
));
