-- One row per time in which an owner's process holds a device, or is about to.
--
-- A run also owns the GPU that it goes on to use, from its own start. A daemon's runs can last for weeks, so theirs
-- reach back only an hour from each hold.
CREATE TABLE rules.stays AS
WITH holds AS (
    SELECT * EXCLUDE (process, tracer_id, traced_process, work) FROM rules.holds
)
SELECT *, true AS is_holding FROM holds
UNION ALL BY NAME
SELECT * EXCLUDE (memory_bytes, start_us, end_us, run_start_us, run_end_us), false AS is_holding,
       min(run_start_us) AS start_us,
       -- A program that lets go as it exits has held the GPU to its end.
       if(min(run_end_us) - max(holds.end_us) < 1000000, min(run_end_us), max(holds.end_us)) AS end_us
FROM holds
WHERE run_start_us IS NOT NULL AND is_command
GROUP BY ALL
UNION ALL BY NAME
SELECT * EXCLUDE (memory_bytes, start_us, end_us), false AS is_holding,
       greatest(run_start_us, holds.start_us - 3600000000, max(holds.end_us) OVER (
           PARTITION BY recording_id, device, owner ORDER BY holds.start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
       )) AS start_us,
       if(run_end_us - holds.end_us < 1000000, run_end_us, holds.end_us) AS end_us
FROM holds
WHERE run_start_us IS NOT NULL AND NOT is_command;
