-- One row per file that has a recording to be pulled, and whether it has only such.
SELECT filename, bool_and(recording_id IN (FROM pull.recordings))
FROM (
    SELECT DISTINCT filename, recording_id
    FROM read_parquet(getvariable('whyidle_all_files'), filename = true, union_by_name = true, hive_partitioning = false)
)
GROUP BY filename
HAVING bool_or(recording_id IN (FROM pull.recordings))
