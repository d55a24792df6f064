-- One row per thread that a feeder's wait could lead to in this hour. Most threads of a large job only sleep.
CREATE OR REPLACE TABLE rules.actors AS
SELECT recording_id, feeder AS thread FROM rules.questions
UNION
SELECT recording_id, waker FROM evidence.thread_sums WHERE ts >= rules.hour_start() AND ts < rules.hour_end()
UNION
SELECT recording_id, waker FROM rules.spans WHERE rules.is_in_hour(start_us, end_us)
UNION
-- The likely wakers of a wait that has none: an earlier or later one, or a child.
SELECT recording_id, unnest(list_append(recent_wakers, next_waker))
FROM rules.known_wakers
WHERE after_second < rules.hour_end_us() // 1000000 AND until_second >= rules.hour_start_us() // 1000000
UNION
SELECT recording_id, thread FROM rules.threads WHERE thread = process AND rules.is_in_hour(start_us, end_us)
UNION
SELECT recording_id, thread FROM rules.crews
UNION
SELECT recording_id, thread FROM rules.sockets WHERE rules.is_in_hour(start_us, end_us);
