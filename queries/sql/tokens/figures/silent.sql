-- One sentence for each reason why a target never gave its metrics in the time that was read.
WITH targets AS (
    SELECT format('port {} on {}', port, host) AS name, arg_max(missing, samples.end_us) AS reason
    FROM rules.server_samples AS samples
    JOIN (SELECT recording_id, server, port FROM rules.model_servers) USING (recording_id, server)
    JOIN (SELECT DISTINCT recording_id, host FROM rules.coverage) USING (recording_id)
    JOIN rules.scope ON samples.end_us >= coalesce(since_us, 0) AND coalesce(samples.end_us < until_us, true)
     AND (scope.run IS NULL OR scope.run = samples.run)
    GROUP BY ALL
    HAVING count(missing) = count(*)
)
SELECT min(name) || if(count(*) > 1, ' and ' || (count(*) - 1) || ' more', '') || ' gave no metrics: ' || reason
FROM targets
GROUP BY reason
ORDER BY 1
