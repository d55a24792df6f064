-- One row per run and start of it. A run starts again when, after the holders that worked have let go,
-- a new process takes the GPU: a restarted container, or a script's next step.

-- One row per life and holder. That of the first context is the `lead`.
CREATE OR REPLACE TABLE rules.life_holders AS
WITH holders AS (
    SELECT tenure, recording_id, process, pid, processes.start_us AS born_us,
           -- Where NVML names no processes, only the first call of the driver dates the context.
           min(greatest(holds.start_us, if(is_assumed, called_us, NULL))) AS held_us, max(holds.end_us) AS freed_us, max(work) > 0 AS works
    FROM rules.holds JOIN rules.tenures USING (recording_id, run) JOIN rules.processes USING (recording_id, process)
    LEFT JOIN (SELECT recording_id, process, min(second) * 1000000 AS called_us FROM rules.cuda_signs GROUP BY ALL) USING (recording_id, process)
    GROUP BY tenure, recording_id, process, pid, born_us
), crews AS (
    SELECT *, count(if(follows_a_gap, 1, NULL)) OVER (PARTITION BY tenure ORDER BY held_us, process) AS crew
    FROM (
        SELECT *, born_us >= max(freed_us) OVER (
            PARTITION BY tenure ORDER BY held_us, process ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS follows_a_gap
        FROM holders
    )
), numbered AS (
    -- A probe for a GPU, or a start that crashed, belongs to the start that follows it.
    SELECT *, count(DISTINCT crew) FILTER (works) OVER (
                  PARTITION BY tenure ORDER BY crew RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
              ) AS nth,
           bool_or(works) OVER (PARTITION BY tenure, crew) AS crew_works
    FROM crews
)
SELECT * EXCLUDE (follows_a_gap, crew, crew_works), (tenure << 24) + nth AS life,
       row_number() OVER (PARTITION BY tenure, nth ORDER BY crew_works DESC, held_us, process) = 1 AS is_lead
FROM numbered;

-- One row per life and its lead or an ancestor of that.
CREATE OR REPLACE TABLE rules.lineages AS
WITH RECURSIVE line AS (
    SELECT life, recording_id, process FROM rules.life_holders WHERE is_lead
    UNION
    SELECT life, recording_id, parent FROM line JOIN rules.processes USING (recording_id, process) WHERE parent IS NOT NULL
)
SELECT life, recording_id, process, start_us AS born_us FROM line JOIN rules.processes USING (recording_id, process);

CREATE OR REPLACE TABLE rules.lives AS
WITH runs AS (
    SELECT DISTINCT * EXCLUDE (recording_id) FROM rules.tenures
), firsts AS (
    -- These two keep a pod alive until someone starts a program in it.
    SELECT tenure, min(processes.start_us) AS first_born_us
    FROM rules.tenures JOIN rules.processes USING (recording_id, run)
    WHERE coalesce(name, '') NOT IN ('pause', 'sleep')
    GROUP BY tenure
), leads AS (
    SELECT tenure, life, nth, recording_id, process, pid, born_us, held_us,
           lag(freed_us) OVER (PARTITION BY tenure ORDER BY nth) AS earlier_freed_us
    FROM (SELECT * REPLACE (max(freed_us) OVER (PARTITION BY life) AS freed_us) FROM rules.life_holders)
    WHERE is_lead
), restarts AS (
    SELECT life, min(lineages.born_us) AS restart_us
    FROM leads JOIN rules.lineages USING (life)
    WHERE lineages.born_us >= earlier_freed_us
    GROUP BY life
), shadows AS (
    -- A daemon's own run for a command that was recorded beside it.
    SELECT DISTINCT leads.life, true AS is_shadow
    FROM leads JOIN runs USING (tenure)
    JOIN (FROM rules.life_holders JOIN runs USING (tenure) JOIN rules.identities USING (recording_id, process)) AS other
      ON other.pid = leads.pid AND other.cluster = runs.cluster AND other.host = runs.host
    WHERE other.is_command AND other.recording_id <> leads.recording_id AND other.tenure <> leads.tenure AND NOT runs.was_given
      AND leads.born_us > 0 AND abs(other.born_us - leads.born_us) < 30000
), started AS (
    SELECT tenure, coalesce(life, tenure << 24) AS life, cluster, host, run, recording_id, process, held_us,
           coalesce(restart_us, start_us) AS start_us, end_us, has_ended,
           -- What NVML alone shows of a process outside any run is too little.
           coalesce(restart_us IS NOT NULL OR began_us >= watched_us, false) AS is_whole,
           began_us IS NOT NULL AND is_shadow IS NULL AND coalesce(is_whole OR first_born_us > watched_us, false) AS is_seen,
           CASE WHEN restart_us IS NOT NULL OR NOT was_given THEN coalesce(restart_us, runs.start_us)
                WHEN coalesce(first_born_us, held_us) IS NOT NULL THEN greatest(least(first_born_us, held_us), runs.start_us) END AS spawn_us
    FROM runs LEFT JOIN firsts USING (tenure) LEFT JOIN leads USING (tenure) LEFT JOIN restarts USING (life) LEFT JOIN shadows USING (life)
)
SELECT * REPLACE (coalesce(lead(start_us) OVER in_order, end_us) AS end_us, has_ended OR lead(life) OVER in_order IS NOT NULL AS has_ended)
FROM started
WINDOW in_order AS (PARTITION BY tenure ORDER BY life);
