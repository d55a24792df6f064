-- One sentence for each thing that made the evidence poorer, and for the gravest events.
SELECT DISTINCT if(source = 'proc', 'a recording''s causes are estimated from /proc', 'a recording has no causes')
    || ', because ' || degraded AS caveat
FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id)
WHERE degraded IS NOT NULL
UNION ALL
SELECT if(place <= 12, sentence, 'there are more events; see `whyidle sql ''FROM events''`')
FROM (
    SELECT CASE WHEN kind LIKE '%_slowdown' THEN regexp_replace(detail, ' until .*', '') ELSE detail END AS what,
           what || if(sum(count) > 1, ' (' || sum(count) || ' times)', '') AS sentence,
           row_number() OVER (ORDER BY bool_or(is_fatal OR kind = 'gpu_lost') IS NOT TRUE, sum(count) DESC, what) AS place
    FROM events
    -- These are routine, or have their sentence above.
    WHERE kind NOT IN ('agent_started', 'agent_stopped', 'degraded', 'nvml_resumed', 'mig_changed')
    GROUP BY what
)
WHERE place <= 13
UNION ALL
SELECT printf('the bill has %.2f more for this time, which no recording holds; see `whyidle sql ''FROM unrecorded_charges''`', sum(cost))
FROM rules.extra_charges
HAVING abs(sum(cost)) >= 0.005
ORDER BY 1
