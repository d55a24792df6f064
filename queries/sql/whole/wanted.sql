-- One row per recording and GPU that the reader asked for, cut to the time that was asked for.
CREATE TABLE rules.wanted AS
SELECT recording_id, gpu_uuid,
       greatest(start_us, since_us) AS start_us,
       least(end_us, until_us) AS end_us
FROM rules.coverage, rules.scope
WHERE greatest(start_us, since_us) < least(end_us, until_us)
  AND (scope.run IS NULL OR EXISTS (
      FROM rules.holds
      WHERE holds.run = scope.run AND tracer_id = holds.recording_id
        AND holds.recording_id = coverage.recording_id AND holds.gpu_uuid = coverage.gpu_uuid
  ));
