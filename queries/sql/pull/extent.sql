-- One row: the whole seconds around the time that was selected, and around the life of a run that was.
SELECT min(start_us) // 1000000 * 1000000, (max(end_us) // 1000000 + 1) * 1000000
FROM (
    SELECT start_us, end_us FROM rules.wanted
    UNION ALL
    SELECT greatest(epoch_us(started_at), start_us), least(rules.end_us(ended_at), end_us)
    FROM rules.runs SEMI JOIN rules.scope USING (run) JOIN rules.coverage USING (recording_id)
)
