-- One row per replica and minute in which it was counted: what it did, and how much of that while it was full.
CREATE TABLE tokens.work AS
SELECT replica, minute, min(recording_id) AS recording_id, arg_min(server, (recording_id, server)) AS server,
       sum(part_end_us - part_start_us) / 1e6 AS counted_seconds,
       sum(tokens.portion(counts.prompt_tokens, before, upto)) AS prompt_tokens,
       sum(tokens.portion(counts.output_tokens, before, upto)) AS output_tokens,
       sum(tokens.portion(counts.requests, before, upto)) AS requests,
       coalesce(sum(part_end_us - part_start_us) FILTER (is_full), 0) / 1e6 AS full_seconds,
       sum(counts.output_tokens * (upto - before)) FILTER (is_full) AS full_output_tokens,
       sum(counts.requests * (upto - before)) FILTER (is_full) AS full_requests,
       max(running) AS peak_running, max(waiting) AS peak_waiting, max(kv_cache_fraction) AS peak_kv_cache_fraction
FROM tokens.counts
GROUP BY replica, minute;
