-- One row per recording that traced a holder, with a number for `tick_of`.
CREATE TABLE rules.tracers AS
SELECT tracer_id AS recording_id, (row_number() OVER ())::INTEGER AS tracer FROM rules.holds WHERE traced GROUP BY tracer_id;
