-- One row per group: how much more one server could do, in output tokens a second, or in requests if it makes none.
--
-- A server that batches keeps its GPU 100% busy with one request, and may have room for fifty. So its capacity is
-- `measured` only where it was full for ten seconds, and working: a stuck gauge or a batch window fills a queue too.
-- Otherwise it is `at_least` its best minute, and its rate with the idle time taken out; a larger batch only adds to those.
CREATE OR REPLACE TABLE tokens.headroom AS
WITH parts AS (
    SELECT group_id, replica, minute, coalesce(costs.output_tokens, 0) > 0 AS is_in_tokens, upto - before AS part,
           counted_seconds, full_seconds, up_seconds, up_idle_seconds, peak_waiting, peak_kv_cache_fraction,
           if(is_in_tokens, work.output_tokens, work.requests) AS made,
           if(is_in_tokens, full_output_tokens, full_requests) AS made_when_full
    FROM (SELECT line, group_id FROM tokens.grouped)
    JOIN tokens.lines USING (line) JOIN tokens.work USING (replica, minute) JOIN tokens.costs USING (group_id)
    WHERE upto > before
), minutes AS (
    SELECT group_id, is_in_tokens, counted_seconds, full_seconds, made, made_when_full, sum(part) AS weight,
           coalesce(1 - sum(up_idle_seconds) / sum(up_seconds), 1) AS working_share,
           made_when_full > 0 AND working_share >= 0.8 * full_seconds / counted_seconds AS was_full,
           max(peak_waiting) AS waiting, max(peak_kv_cache_fraction) AS kv_cache_fraction
    FROM parts
    GROUP BY group_id, replica, minute, is_in_tokens, counted_seconds, full_seconds, made, made_when_full
), loads AS (
    SELECT group_id, any_value(is_in_tokens) AS is_in_tokens,
           sum(made * weight) / sum(counted_seconds * weight) AS mean,
           greatest(mean, max(made / counted_seconds) FILTER (counted_seconds >= 30)) AS peak,
           -- Work with no busy time at all says nothing of the GPU.
           rules.per(sum(made * weight), nullif(round(sum(working_share * counted_seconds * weight), 6), 0)) AS when_working,
           coalesce(sum(full_seconds * weight) FILTER (was_full), 0) AS seconds_full,
           sum(made_when_full * weight) FILTER (was_full) / seconds_full AS when_full,
           seconds_full / sum(counted_seconds * weight) AS full_share,
           max(waiting) AS peak_waiting, max(kv_cache_fraction) AS peak_kv_cache_fraction
    FROM minutes
    GROUP BY group_id
)
SELECT group_id,
       CASE WHEN NOT coalesce(mean > 0, false) THEN 'unknown'
            WHEN seconds_full >= 10 THEN 'measured'
            WHEN greatest(peak, when_working) >= 1.1 * mean THEN 'at_least'
            ELSE 'unknown' END AS headroom_method,
       if(is_in_tokens, 'output tokens', 'requests') AS load_unit,
       mean AS mean_load_per_second, peak AS peak_load_per_second,
       CASE headroom_method WHEN 'measured' THEN greatest(peak, when_full)
                            WHEN 'at_least' THEN greatest(peak, when_working) END AS capacity_per_second,
       capacity_per_second / mean - 1 AS headroom, capacity_per_second / peak - 1 AS headroom_at_peak,
       full_share, peak_waiting, peak_kv_cache_fraction
FROM loads;
