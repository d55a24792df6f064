-- Fills `served_latencies`: each line's part of the growth of each bucket. Parts are not rounded, or rare buckets
-- would all go to one line.
INSERT INTO rules.served_latencies
WITH buckets AS (
    SELECT replica, minute, metric, lower_us, upper_us, sum(count * (upto - before)) AS observations
    FROM (SELECT DISTINCT * FROM evidence.server_latencies) AS grown
    JOIN tokens.counts
      ON counts.recording_id = grown.recording_id AND counts.server = grown.server AND scraped_us = epoch_us(ts)
     AND (is_sole OR counts.model IS NOT DISTINCT FROM grown.model)
    GROUP BY ALL
)
SELECT line, metric, lower_us / 1e6, upper_us / 1e6, observations * (upto - before)
FROM buckets JOIN tokens.lines USING (replica, minute)
WHERE upto > before AND observations > 0;
