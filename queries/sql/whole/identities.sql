-- One row per recording and process: who it is, and which recording knows it best.
--
-- What one recording sees as a stranger may be another's own run. `/proc` gives a start time only
-- to a hundredth of a second.
CREATE TABLE rules.identities AS
WITH placed AS NOT MATERIALIZED (
    FROM rules.processes
    JOIN (SELECT DISTINCT recording_id, cluster, host, source FROM rules.coverage) USING (recording_id)
    LEFT JOIN (SELECT recording_id, run, kind = 'command' AS is_command FROM rules.runs) USING (recording_id, run)
), strangers AS (
    SELECT seen.recording_id, seen.process, known.recording_id AS tracer_id, known.process AS traced_process
    FROM (FROM placed WHERE run IS NULL) AS seen
    JOIN (FROM placed WHERE run IS NOT NULL AND start_us > 0) AS known
      ON known.cluster = seen.cluster AND known.host = seen.host AND known.pid = seen.pid AND abs(known.start_us - seen.start_us) < 30000
    QUALIFY row_number() OVER (
        PARTITION BY seen.recording_id, seen.process
        ORDER BY known.traced DESC, known.source = 'proc', known.is_command DESC, tracer_id
    ) = 1
), matched AS (
    SELECT recording_id, process, coalesce(tracer_id, recording_id) AS tracer_id, coalesce(traced_process, process) AS traced_process
    FROM rules.processes LEFT JOIN strangers USING (recording_id, process)
), beginnings AS (
    -- A daemon begins to trace a run only when NVML first lists it.
    SELECT recording_id, run, coalesce(min(traced_us), 0) AS run_traced_us FROM rules.processes GROUP BY ALL
)
SELECT matched.*, traced, traced AND source = 'proc' AS is_sampled, start_us, end_us,
       run_traced_us AS traced_us, is_command,
       -- A process outside any run is its own owner.
       coalesce(best.run, 'process ' || matched.process) AS owner,
       coalesce(best.run, CASE WHEN name IS NOT NULL THEN 'pid-' || pid END) AS run,
       coalesce(workload, name) AS workload,
       epoch_us(started_at) AS run_start_us,
       rules.end_us(ended_at) AS run_end_us
FROM matched
JOIN placed AS best ON best.recording_id = tracer_id AND best.process = traced_process
JOIN beginnings ON beginnings.recording_id = tracer_id AND beginnings.run IS NOT DISTINCT FROM best.run
LEFT JOIN rules.runs ON runs.recording_id = tracer_id AND runs.run = best.run;
