-- One row: the GPU-seconds that were asked for, and how many marks were sent in them.
SELECT (SELECT coalesce(sum(end_us - start_us), 0) / 1e6 FROM rules.wanted), (SELECT count(*) FROM main.marks)
