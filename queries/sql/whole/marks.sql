-- One row per recording and mark: its whole length, over however many days.
--
-- An open mark is checkpointed only now and then. Had it ended since, and before the recording did,
-- it would have a closed row.
CREATE TABLE rules.marks AS
WITH days AS (
    FROM evidence.marks
    QUALIFY row_number() OVER (PARTITION BY recording_id, mark, ts ORDER BY is_open, end_ts DESC) = 1
), whole AS (
    SELECT recording_id, mark, name, run, process, source,
           epoch_us(min(ts)) AS start_us, epoch_us(max(end_ts)) AS known_us, arg_max(is_open, ts) AS is_open
    FROM days
    GROUP BY ALL
)
SELECT recording_id, mark, name, run, process, source, start_us,
       if(is_open AND recorded_us - known_us BETWEEN 0 AND 20000000, recorded_us, known_us) AS end_us, is_open
FROM whole LEFT JOIN (SELECT DISTINCT recording_id, end_us AS recorded_us FROM rules.coverage) USING (recording_id);
