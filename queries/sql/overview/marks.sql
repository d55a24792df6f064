-- One row per workload and name of a mark; the first $1.
SELECT workload, mark, count(*) AS times, sum(seconds) AS seconds, max(seconds) AS longest_seconds, count(*) OVER () AS total
FROM marks
GROUP BY workload, mark
ORDER BY seconds DESC, times DESC, workload, mark
LIMIT $1
