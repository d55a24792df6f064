-- Adds to `file_times` the files of the table that `whyidle_table` names.
INSERT INTO rules.file_times
SELECT getvariable('whyidle_table'), regexp_replace(filename, '[*?\[]', '[\0]', 'g'),
       epoch_us(min(ts)), epoch_us(max(greatest(*COLUMNS('^(end_)?ts$'))))
FROM read_parquet(getvariable('whyidle_' || getvariable('whyidle_table')), union_by_name = true, hive_partitioning = false, filename = true)
GROUP BY filename;
