-- One row per GPU and time in which it read busy while it seemed to wait for another rank. `stalls/` fills it.
CREATE TABLE rules.stalls (
    recording_id VARCHAR,
    cluster VARCHAR,
    host VARCHAR,
    gpu_uuid VARCHAR,
    run VARCHAR,
    workload VARCHAR,
    start_us BIGINT,
    end_us BIGINT,
    late_host VARCHAR,
    late_gpu_uuid VARCHAR,
    late_gpu_index INTEGER,
    late_run VARCHAR,
    -- When that run let go of its GPU, or was last seen.
    late_end_us BIGINT,
    tie VARCHAR,
    memory_busy_percent DOUBLE,
    power_watts DOUBLE,
    is_in_cuda BOOLEAN,
    confidence VARCHAR
);

-- `spins`, as far as each lies in one batch.
CREATE TABLE rules.spin_parts (
    recording_id VARCHAR, gpu_uuid VARCHAR, start_us BIGINT, end_us BIGINT, period_us BIGINT, samples BIGINT, busy_percent DOUBLE,
    memory_busy_percent DOUBLE, power_watts DOUBLE
);

CREATE MACRO rules.gpu_name(host, gpu_index, gpu_uuid) AS coalesce('GPU ' || gpu_index, gpu_uuid) || ' of ' || host;
