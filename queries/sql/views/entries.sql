-- `priced_blocks` for rules that follow time: each row is alike from `second` to `end_second`.
CREATE VIEW rules.entries AS
SELECT * EXCLUDE (portion, block)
       REPLACE (make_timestamptz(second * 1000000) AS ts, gpu_seconds * portion AS gpu_seconds, cost * portion AS cost)
FROM rules.evenly('rules.priced_blocks');
