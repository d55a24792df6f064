-- Adds the recordings of the range that reach.sql found.
SET VARIABLE whyidle_around = (SELECT list(pattern) FROM rules.files WHERE table_name = 'around');

INSERT INTO rules.recordings_around
SELECT recording_id, ts, end_ts, cluster_name, host_name, boot_id, kind, instance_id
FROM (
    FROM rules.recordings_around
    UNION ALL BY NAME
    FROM read_parquet(getvariable('whyidle_around'), union_by_name = true, hive_partitioning = false)
);
