-- The ledger of one side, by block, GPU, cause and stage. A run's side has only that run's own time.
CREATE OR REPLACE MACRO rules.is_compared(its_run, its_workload, its_team) AS
    (its_run IN (FROM rules.chosen_runs) OR NOT EXISTS (FROM rules.chosen_runs))
    AND (getvariable('whyidle_workload') IS NULL OR its_workload = getvariable('whyidle_workload')::VARCHAR)
    AND (getvariable('whyidle_team') IS NULL OR its_team = getvariable('whyidle_team')::VARCHAR);

CREATE OR REPLACE VIEW rules.compared_time AS
SELECT second, end_second, recording_id, gpu_uuid, gpu_model, run, state, cause, stage, gpu_seconds, cost,
       if(cost IS NULL, gpu_seconds, 0) AS unpriced_seconds
FROM rules.priced_blocks
WHERE rules.is_compared(run, workload, team);
