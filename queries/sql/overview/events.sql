-- One row per host and thing that happened there, the gravest first; the first $1.
SELECT host, kind, CASE WHEN kind LIKE '%_slowdown' THEN regexp_replace(detail, ' until .*', '') ELSE detail END AS what,
       epoch_us(min(ts)) AS first_us, count(*) AS times, count(*) OVER () AS total
FROM events
-- These have a table of their own.
WHERE kind <> 'suspected_stall'
GROUP BY host, kind, what
ORDER BY bool_or(is_fatal OR kind = 'gpu_lost') IS NOT TRUE, kind LIKE 'agent_st%', times DESC, first_us, host, what
LIMIT $1
