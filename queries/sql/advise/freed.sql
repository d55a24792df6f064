-- One row per cool-down, lull and device that scaling to zero would give up, from the end of the cool-down on.
--
-- Every lull that outlasts the cool-down counts, also one so short that its cold start makes it a loss: an
-- autoscaler cannot know. A workload is left alone unless it nets a hundredth of what it holds.
CREATE TABLE advice.freed AS
SELECT cool_down_s, service, node, device, owner, share, low_share, high_share, is_woken, (gang, lulls.start_s) AS lull,
       greatest(spans.start_s, lulls.start_s + cool_down_s) AS start_s, least(spans.end_s, lulls.end_s) AS end_s,
       if(is_woken AND spans.end_s >= lulls.end_s, cold_start_s, NULL) AS restart_s
FROM advice.lulls
JOIN advice.cool_downs ON lulls.end_s - lulls.start_s > cool_down_s
JOIN advice.services USING (service)
JOIN (FROM advice.spans WHERE kind = 'waiting') AS spans USING (service, gang)
WHERE spans.start_s < lulls.end_s AND spans.end_s > lulls.start_s + cool_down_s
QUALIFY sum(share * (least(spans.end_s, lulls.end_s) - greatest(spans.start_s, lulls.start_s + cool_down_s) - coalesce(restart_s, 0)))
        OVER (PARTITION BY cool_down_s, service) >= 0.01 * held_seconds;
