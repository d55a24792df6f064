-- One row per name of the timeline, in the order of their numbers.
SELECT name, total FROM overview.names ORDER BY id
