-- The rows of the file $2 that are pulled, in their order, with those of the columns in $1 that it has.
SELECT COLUMNS(lambda name: list_contains(string_split($1, ','), name))
FROM read_parquet($2, hive_partitioning = false)
WHERE list_contains((SELECT list(recording_id) FROM pull.recordings), recording_id)
