-- One sentence for each thing that made the evidence poorer.
SELECT DISTINCT 'a recording has no causes, because ' || degraded AS caveat
FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id)
WHERE degraded IS NOT NULL
UNION ALL
SELECT detail || if(sum(count) > 1, ' (' || sum(count) || ' times)', '')
FROM evidence.events SEMI JOIN rules.wanted USING (recording_id)
GROUP BY detail
ORDER BY 1
