-- One row per long interval of a thread: the closed one if there is one, else its last checkpoint.
CREATE TABLE rules.spans AS
SELECT recording_id, thread, state, resource, token, in_cuda, ended_by, waker, detail, cuda_call, sync_step,
       epoch_us(ts) AS start_us,
       epoch_us(end_ts) AS end_us
FROM evidence.thread_spans
QUALIFY row_number() OVER (PARTITION BY recording_id, thread, ts ORDER BY is_open, end_ts DESC) = 1;
