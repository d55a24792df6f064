-- A part of the bill as a provider writes it: UTF-8, commas, and the header on the first line. Only that
-- line is sampled, so that a later fault is reported with its line.
CREATE OR REPLACE VIEW rules.bill_file AS
FROM read_csv(
    getvariable('whyidle_bill_path'), compression = if(getvariable('whyidle_bill_is_gzip'), 'gzip', 'none'),
    header = true, skip = 0, delim = ',', quote = '"', escape = '"', comment = '', all_varchar = true, sample_size = 1,
    hive_partitioning = false
);
