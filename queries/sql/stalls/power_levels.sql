-- One row per recording and GPU: the most power that it would draw in a spin. A card idles at about a fifth of its limit.
CREATE TABLE rules.power_levels AS
SELECT recording_id, gpu_uuid, greatest(
           0.5 * coalesce(limit_mw, 5 * min(least_mw) OVER (PARTITION BY gpu_model)), 0.6 * least(most_mw, limit_mw)
       ) AS low_mw
FROM (SELECT recording_id, gpu_uuid, min(power_mw) AS least_mw, max(power_mw) AS most_mw FROM evidence.gpu_states WHERE power_mw > 0 GROUP BY ALL)
JOIN (
    SELECT recording_id, gpu_uuid, any_value(gpu_model) AS gpu_model, nullif(max(power_limit_mw), 0) AS limit_mw FROM evidence.gpus GROUP BY ALL
) USING (recording_id, gpu_uuid);
