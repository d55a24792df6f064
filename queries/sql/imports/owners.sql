-- One row per piece and run that its device was given to, with its share by what each asked for.
CREATE TABLE rules.import_owners AS
WITH facts AS MATERIALIZED (
    SELECT piece, fact, run, workload, units, reason
    FROM rules.import_pieces AS pieces JOIN rules.import_facts AS facts USING (recording_id, gpu_uuid, hour)
    WHERE from_us >= start_us AND from_us < end_us AND (fact = 'lull' OR (fact = 'allocation' AND facts.device = pieces.device))
)
SELECT piece, run, max(workload) AS workload, bool_or(fact = 'lull') AS is_quiet, max(reason) AS port,
       max(units) / sum(max(units)) OVER sharers AS share,
       if(count(*) OVER sharers = 1, 'exclusive', 'request') AS share_method
FROM facts
GROUP BY piece, run
HAVING bool_or(fact = 'allocation')
WINDOW sharers AS (PARTITION BY piece);
