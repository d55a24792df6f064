-- One row per question and part of its feeder's time.
CREATE OR REPLACE TABLE rules.feeder_mixes AS
SELECT question, mix, relation, rules.step_of(relation, sync_step) AS step, sync_step IS NOT NULL AS is_stepped, duration_us
FROM (
    SELECT mix, thread AS feeder, relation, sync_step, unnest(series, recursive := true)
    FROM rules.mixes SEMI JOIN (SELECT recording_id, feeder AS thread FROM rules.questions) USING (recording_id, thread)
) JOIN rules.questions USING (tick, feeder);
