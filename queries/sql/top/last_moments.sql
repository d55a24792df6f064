-- One row per GPU: the seconds that `top` explains. The ledger is then worked out for those alone.
--
-- The newest two seconds of a recording that goes on are left out, since their waits have not ended
-- and their samples have not all come.
CREATE TABLE rules.last_moments AS
WITH finished AS (
    SELECT recording_id FROM evidence.events WHERE kind = 'agent_stopped'
    UNION
    SELECT recording_id FROM rules.runs WHERE kind = 'command' AND ended_at IS NOT NULL
    UNION
    SELECT recording_id FROM rules.coverage WHERE source = 'import'
)
SELECT gpu_uuid, recording_id, wanted.end_us AS last_us,
       wanted.end_us = coverage.end_us AND finished.recording_id IS NULL AS is_open,
       if(is_open AND last_us - wanted.start_us >= 3000000, (last_us // 1000000 - 2) * 1000000, last_us) AS to_us,
       (to_us // 1000000 - 10) * 1000000 AS from_us
FROM rules.wanted JOIN rules.coverage USING (recording_id, gpu_uuid) LEFT JOIN finished USING (recording_id)
-- A command that has just ended must not hide the daemon beside it, whose flush is due.
QUALIFY row_number() OVER (PARTITION BY gpu_uuid ORDER BY last_us + if(is_open, 5000000, 0) DESC, recording_id) = 1;

-- `recorded` steers the rules of recordings, and `price_spans` those of imports.
UPDATE rules.wanted SET start_us = greatest(start_us, from_us), end_us = least(end_us, to_us)
FROM rules.last_moments WHERE last_moments.gpu_uuid = wanted.gpu_uuid;
DELETE FROM rules.wanted WHERE start_us >= end_us;

UPDATE rules.recorded SET start_us = greatest(start_us, from_us), end_us = least(end_us, to_us)
FROM rules.last_moments WHERE last_moments.gpu_uuid = recorded.gpu_uuid;
DELETE FROM rules.recorded WHERE start_us >= end_us;

UPDATE rules.price_spans SET start_us = greatest(start_us, from_us), end_us = least(end_us, to_us)
FROM rules.last_moments WHERE last_moments.gpu_uuid = price_spans.gpu_uuid;
DELETE FROM rules.price_spans WHERE start_us >= end_us;

-- The size of the work has changed.
SET threads = 1;
