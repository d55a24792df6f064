-- What the scripts in phases/ conclude. They run only for a query that can see a phase.

-- One row per run and unbroken time in one stage. A run's rows tile it. `tenure` numbers the runs of all hosts.
CREATE TABLE rules.stages (
    tenure BIGINT,
    cluster VARCHAR,
    host VARCHAR,
    run VARCHAR,
    life BIGINT,
    stage VARCHAR,
    phase VARCHAR,
    start_us BIGINT,
    end_us BIGINT,
    is_complete BOOLEAN,
    kernel_us BIGINT,
    token_source VARCHAR
);

-- One row per run, stage, hour and range of seconds: the stage's share of the busy and of the other time in each.
CREATE TABLE rules.stage_seconds (
    cluster VARCHAR,
    host VARCHAR,
    run VARCHAR,
    hour BIGINT,
    first_second BIGINT,
    last_second BIGINT,
    stage VARCHAR,
    phase VARCHAR,
    busy_share DOUBLE,
    other_share DOUBLE
);

CREATE MACRO rules.position_of(stage) AS (list_position(
    ['unknown', 'allocated', 'process_start', 'cuda_context', 'model_load', 'first_kernel', 'first_token', 'work', 'tail'], stage
) - 1)::INTEGER;

CREATE MACRO rules.is_start(stage) AS stage IN ('allocated', 'process_start', 'cuda_context', 'model_load', 'first_kernel');
