-- `blocks` for rules that follow time: each row is alike from `second` to `end_second`.
CREATE VIEW rules.attributed AS
SELECT * EXCLUDE (portion) REPLACE (gpu_seconds * portion AS gpu_seconds, used_seconds * portion AS used_seconds)
FROM rules.evenly('rules.blocks');
