-- One row per row of `timeline` and list of marks that held in some of it. `mark` is the innermost.
CREATE VIEW rules.marked_seconds AS
SELECT ts, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
       state, cause, resource, phase, source, confidence, gpu_seconds, cost, share_method, labels, currency,
       marks[-1] AS mark, marks
FROM (
    SELECT cost IS NULL AS is_unpriced, ts, cluster, host, gpu_uuid, gpu_model, mig_uuid, team, namespace, workload, run,
           state, cause, resource, phase, source, confidence, share_method, labels, currency, coalesce(marks, []) AS marks,
           sum(gpu_seconds * piece) AS gpu_seconds, sum(cost * piece) AS cost
    FROM (
        SELECT entries.*, marks, coalesce(part, 1) AS piece
        FROM (
            SELECT *, coalesce(mig_uuid, gpu_uuid) AS device, if(cause = 'unallocated', recording_id, run) AS speaker
            FROM rules.priced_blocks
            WHERE parts IS NULL
        ) AS entries
        LEFT JOIN (SELECT * RENAME (run AS speaker) FROM rules.mark_causes) USING (recording_id, device, speaker, second, cause)
    )
    -- Less is rounding.
    WHERE piece > 1e-12
    GROUP BY ALL
);

-- An import has no marks.
CREATE VIEW marked_time AS FROM rules.marked_seconds UNION ALL SELECT *, NULL, [] FROM rules.imports_by(1000000);

COMMENT ON VIEW marked_time IS 'The timeline, divided by the marks that jobs sent: `mark` is the innermost, `marks` all that held.';
