-- One row per new import that has seconds of a GPU which another import of its host has too: from when, and whether
-- their utilization differs. A log that grows is imported many times, so only a day of the three longest overlaps is read.
WITH imports AS (
    SELECT recording_id, host_name, min(epoch_us(ts)) AS start_us, max(epoch_us(end_ts)) AS end_us
    FROM evidence.recordings
    WHERE kind = 'import'
    GROUP BY ALL
), pairs AS (
    SELECT own.recording_id AS own_id, other.recording_id AS other_id,
           greatest(own.start_us, other.start_us) AS from_us, least(own.end_us, other.end_us) AS to_us
    FROM imports AS own JOIN imports AS other USING (host_name)
    WHERE contains(getvariable('whyidle_new_imports'), own_id) AND own_id <> other_id AND from_us < to_us
    QUALIFY row_number() OVER (PARTITION BY own_id ORDER BY to_us - from_us DESC, other_id) <= 3
), samples AS (
    SELECT own_id, other_id, from_us, is_own, gpu_uuid, busy_percent, epoch_us(ts) AS start_us, epoch_us(end_ts) AS end_us
    FROM (SELECT *, unnest([own_id, other_id]) AS recording_id, unnest([true, false]) AS is_own FROM pairs)
    JOIN evidence.gpu_samples USING (recording_id)
    WHERE busy_percent IS NOT NULL AND epoch_us(end_ts) > from_us AND epoch_us(ts) < least(to_us, from_us + 86400000000)
), middles AS (
    SELECT * REPLACE (NOT is_own AS is_own), (start_us + end_us) // 2 AS middle_us FROM samples
)
SELECT 'import-' || middles.own_id AS name, min(middles.from_us) AS from_us,
       bool_or(middles.busy_percent <> samples.busy_percent) AS differs
FROM middles ASOF JOIN samples
  ON middles.own_id = samples.own_id AND middles.other_id = samples.other_id AND middles.gpu_uuid = samples.gpu_uuid
 AND middles.is_own = samples.is_own AND middle_us >= samples.start_us
WHERE middle_us < samples.end_us
GROUP BY ALL
ORDER BY differs DESC, 2, 1
