-- Adds to `stalls` the other hosts of a job that only logs tell of. A host on which every rank waits has no late
-- one of its own, but its spins begin and end with a stall on the host that has.
INSERT INTO rules.stalls BY NAME
WITH own AS (
    SELECT *, unnest(range((start_us - slack_us) // 60000000, (start_us + slack_us) // 60000000 + 1)) AS minute
    FROM (SELECT *, 10000000 + least(period_us, 90000000) AS slack_us FROM rules.lone_spins)
    WHERE gpu_uuid IN (SELECT gpu_uuid FROM rules.seats WHERE run IS NULL)
)
SELECT own.* EXCLUDE (minute, slack_us, period_us), late_host, late_gpu_uuid, late_gpu_index, late_run, late_end_us,
       'time' AS tie, 'low' AS confidence
FROM own JOIN rules.stalls AS other ON other.cluster = own.cluster AND other.start_us // 60000000 = minute
WHERE tie = 'host' AND other.host <> own.host
  AND abs(other.start_us - own.start_us) <= slack_us AND abs(other.end_us - own.end_us) <= slack_us
QUALIFY row_number() OVER (PARTITION BY own.gpu_uuid, own.start_us ORDER BY abs(other.start_us - own.start_us), late_gpu_uuid) = 1;
