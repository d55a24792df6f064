-- As whole/wanted.sql, where no run is asked for.
CREATE TABLE rules.wanted AS
SELECT recording_id, gpu_uuid, greatest(start_us, since_us) AS start_us, least(end_us, until_us) AS end_us
FROM rules.coverage, rules.scope
WHERE greatest(start_us, since_us) < least(end_us, until_us);
