-- One sentence for each reason to doubt a figure, about the first server that it concerns.
WITH sums AS (
    SELECT replica, format('{} on {} port {}', any_value(server), any_value(host), any_value(port)) AS name,
           sum(COLUMNS(['gpu_seconds', 'busy_seconds', 'unobserved_seconds', 'unscraped_seconds', 'output_tokens'])),
           sum(replica_seconds) FILTER (served.gpu_seconds = 0) AS unpaid_seconds,
           max(peak_running) FILTER (served.output_tokens = 0 AND served.busy_seconds = 0 AND served.unobserved_seconds < 1 AND replica_seconds >= 10)
               AS stuck_running
    FROM rules.served
    GROUP BY replica
), doubts AS (
    SELECT name, unnest([
        CASE WHEN unpaid_seconds >= 1 AND NOT is_seated
             THEN 'no GPU is tied to it, so its tokens have no cost; record as root, in the host''s PID namespace'
             WHEN unpaid_seconds >= 1
             THEN 'the ledger charges its run for no GPU in some of its time, so those tokens have no cost; try --basis used' END,
        CASE WHEN unscraped_seconds > 0.05 * (gpu_seconds + unscraped_seconds)
             THEN 'it was not scraped for over 5% of its GPU time, which is left out of every figure since its tokens are unknown' END,
        CASE WHEN unobserved_seconds > 0.05 * gpu_seconds
             THEN 'its GPU was unobserved for over 5% of the time, so the busy-only cost is too low; the all-in cost holds' END,
        CASE WHEN output_tokens > 0 AND gpu_seconds > 2 * unobserved_seconds AND busy_seconds = 0
             THEN 'it made tokens while its GPU ran no kernel; check that it does not run on the CPU' END,
        CASE WHEN stuck_running > 0
             THEN 'it reported running requests while it made no tokens and its GPU was idle; it was hung, or its gauge is stuck' END
    ]) AS doubt
    FROM sums JOIN (SELECT replica, instance IN (SELECT instance FROM tokens.seats) AS is_seated FROM tokens.replicas) USING (replica)
)
SELECT min(name) || if(count(DISTINCT name) > 1, ' and ' || (count(DISTINCT name) - 1) || ' more', '') || ': ' || doubt
FROM doubts
WHERE doubt IS NOT NULL
GROUP BY doubt
ORDER BY 1
