-- One row per stored fact on the basis that was chosen. `compaction/tables.sql` describes them.
SET VARIABLE whyidle_facts = (SELECT list(pattern) FROM rules.files WHERE table_name = 'facts');

-- Each stored file has just been read for its checksum, so reading ahead would only hand work between threads.
SET async_threads = 0;
-- Keeping the order of thousands of small files would copy each row twice.
SET preserve_insertion_order = false;

INSERT INTO compaction.facts (kind, fact)
SELECT kind, fact
FROM read_parquet(getvariable('whyidle_facts'), hive_partitioning = false)
WHERE fact IS NOT NULL AND basis IS DISTINCT FROM if(getvariable('whyidle_by_use'), 'reserved', 'used');

RESET preserve_insertion_order;
