-- A part of the bill in Parquet.
CREATE OR REPLACE VIEW rules.bill_file AS FROM read_parquet(getvariable('whyidle_bill_path'), hive_partitioning = false);
