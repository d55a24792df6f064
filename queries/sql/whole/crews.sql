-- One row per thread that takes turns with others at feeding a GPU, as a server's thread for each
-- request or connection does. Such a crew then stands in `threads` and `cuda_signs` as one thread,
-- whose number is the negative of its process's.
CREATE TABLE rules.crews AS
WITH candidates AS (
    SELECT recording_id, process, thread, signs,
           thread <> process AND (serves IS NOT NULL OR (signs > 0 AND exit_second IS NOT NULL AND end_us - start_us < 5000000)) AS is_member
    FROM rules.threads
    LEFT JOIN (SELECT recording_id, thread, sum(in_cuda) AS signs FROM rules.cuda_signs GROUP BY ALL) USING (recording_id, thread)
    LEFT JOIN (SELECT DISTINCT recording_id, thread, true AS serves FROM evidence.socket_spans WHERE kind = 'request')
        USING (recording_id, thread)
)
SELECT recording_id, thread, -process AS crew
FROM candidates
WINDOW siblings AS (PARTITION BY recording_id, process)
QUALIFY is_member AND count(signs) FILTER (is_member) OVER siblings >= 2
    AND sum(signs) FILTER (is_member) OVER siblings > sum(signs) OVER siblings / 2;

INSERT INTO rules.threads BY NAME
SELECT main.* REPLACE (crew AS thread, crew_name AS name)
FROM (
    SELECT recording_id, crew, min(name) AS crew_name FROM rules.crews JOIN rules.threads USING (recording_id, thread) GROUP BY ALL
) AS named
JOIN rules.threads AS main ON main.recording_id = named.recording_id AND main.thread = -crew;

UPDATE rules.cuda_signs SET thread = crew
FROM rules.crews
WHERE crews.recording_id = cuda_signs.recording_id AND crews.thread = cuda_signs.thread;
