-- Writes one view to a file. The views have no type that Spark cannot read.
COPY (FROM query_table(getvariable('whyidle_export_view')) ORDER BY ALL) TO (getvariable('whyidle_export_path'))
    (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)
