-- One row per cluster, host, run and stage. Its times are the stage's own; what it cost is cut by the filters.
CREATE VIEW phases AS
WITH staged AS (
    SELECT cluster, host, run, stage, any_value(phase) AS phase, min(start_us) AS first_us, max(end_us) AS last_us,
           sum(end_us - start_us) / 1e6 AS seconds,
           sum(rules.overlap_us(start_us, end_us, since_us, until_us)) / 1e6 AS read_seconds,
           bool_and(is_complete) AND read_seconds = seconds AS is_complete,
           count(DISTINCT life)::INTEGER AS starts, arg_min(token_source, start_us) AS token_source,
           min(min(kernel_us)) OVER (PARTITION BY cluster, host, run) AS kernel_us
    FROM rules.stages, (SELECT since_us, until_us FROM rules.scope)
    GROUP BY cluster, host, run, stage
), charged AS MATERIALIZED (
    SELECT cluster, host, run, stage, state, cause, resource, operation IN ('write', 'sync') AS is_write,
           team, namespace, workload, if(stage = 'model_load', ts, NULL) AS load_ts, min(ts) AS first_ts,
           make_timestamptz((max(end_second) - 1) * 1000000) AS last_ts,
           sum(gpu_seconds) AS gpu_seconds, sum(cost) AS cost, sum(if(cost IS NULL, gpu_seconds, 0)) AS unpriced_seconds
    FROM (SELECT * REPLACE (coalesce(stage, 'unknown') AS stage) FROM rules.priced_blocks)
    WHERE run IS NOT NULL
    GROUP BY cluster, host, run, stage, state, cause, resource, is_write, team, namespace, workload, load_ts
), stages AS (
    FROM staged
    UNION ALL BY NAME
    -- The ledger also charges a run whose hold only another recording saw.
    SELECT cluster, host, run, stage, epoch_us(min(first_ts)) AS first_us, epoch_us(max(last_ts)) + 1000000 AS last_us,
           (last_us - first_us) / 1e6 AS seconds, seconds AS read_seconds, false AS is_complete, 1 AS starts
    FROM charged ANTI JOIN staged USING (cluster, host, run, stage)
    GROUP BY cluster, host, run, stage
), owners AS (
    SELECT cluster, host, run, arg_max_null(team, last_ts) AS team, max(namespace) AS namespace, arg_max(workload, last_ts) AS workload,
           count(cost) > 0 AS is_priced
    FROM charged
    GROUP BY cluster, host, run
), ranked AS (
    SELECT *, sum(gpu_seconds) OVER (PARTITION BY cluster, host, run, stage, cause) AS of_cause,
           sum(gpu_seconds) OVER (PARTITION BY cluster, host, run, stage, cause, resource) AS of_resource
    FROM charged
), summed AS (
    SELECT cluster, host, run, stage, sum(gpu_seconds) AS all_seconds, sum(cost) AS cost, sum(unpriced_seconds) AS unpriced_seconds,
           sum(if(state = 'busy', gpu_seconds, 0)) AS busy_seconds,
           arg_max({cause: cause, resource: resource}, (state <> 'busy', of_cause, cause, of_resource, resource)) AS leader,
           arg_max(resource, (is_write IS NOT true, of_resource, resource)) FILTER (cause = 'storage') AS waited_mount,
           sum(gpu_seconds) FILTER (cause = 'storage') AS waited_seconds
    FROM ranked
    GROUP BY cluster, host, run, stage
), stretched AS (
    -- A GPU that waits for another rank, or that the run leaves alone, says nothing about its threads.
    -- Time queued for a core is part of whatever else they did in that second.
    SELECT *, cause IN ('cpu_contention', 'cpu_throttled') AS is_queued,
           sum(gpu_seconds) OVER together / sum(gpu_seconds) FILTER (NOT is_queued) OVER together AS stretch,
           CASE WHEN stretch IS NULL THEN gpu_seconds WHEN is_queued THEN 0 ELSE gpu_seconds * stretch END AS telling
    FROM charged
    WHERE stage = 'model_load' AND cause NOT IN ('peer_wait', 'allocated_unused')
    WINDOW together AS (PARTITION BY cluster, host, run, load_ts)
), parts AS (
    SELECT cluster, host, run, stage, sum(telling) AS telling_seconds,
           sum(if(cause = 'network', telling, 0)) AS network,
           sum(if(cause = 'storage', telling, 0)) AS storage,
           -- Writing what arrives is part of a download.
           if(network > 0, sum(if(cause = 'storage' AND is_write, telling, 0)), 0) AS saving,
           sum(if(cause IN ('vram_alloc', 'driver'), telling, 0)) AS driver,
           sum(if(rules.kind_of(cause) IN ('cpu', 'gil'), telling, 0)) AS cpu
    FROM stretched
    GROUP BY cluster, host, run, stage
), polls AS (
    -- What was read between two polls belongs to the load if that touches them, since its edges are less exact than they.
    -- The first poll of a process that was found running also has its imports.
    SELECT *, rules.overlap_us(from_us, to_us, greatest(start_us, since_us), least(end_us, until_us))
                  / sum(rules.overlap_us(from_us, to_us, start_us, end_us)) OVER (PARTITION BY recording_id, process, to_us) AS part
    FROM (
        FROM (SELECT *, epoch_us(since_ts) AS from_us, greatest(epoch_us(ts), from_us + 1) AS to_us FROM evidence.process_reads)
        JOIN (SELECT recording_id, process, run, traced_us FROM rules.processes) USING (recording_id, process)
        JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
        JOIN rules.stages USING (cluster, host, run)
        WHERE from_us < end_us AND to_us > start_us
        QUALIFY stage = 'model_load' OR from_us < traced_us - 1000000
             OR NOT bool_or(stage = 'model_load') OVER (PARTITION BY recording_id, process, to_us)
    ), (SELECT since_us, until_us FROM rules.scope)
), reads AS (
    -- One count has cold reads of any kind, and the others warm ones. What a process passes on at once, it did not load.
    SELECT cluster, host, run, stage, sum(greatest(uncached, mapped + called)) AS read_bytes,
           sum(uncached) AS uncached_bytes, sum(written) AS written_bytes, arg_max(mount, mapped) AS mapped_mount
    FROM (
        SELECT cluster, host, run, stage, mode(mapped_mount) AS mount,
               sum(part * coalesce(storage_bytes, 0)) AS uncached, sum(part * coalesce(mapped_bytes, 0)) AS mapped,
               sum(part * greatest(call_bytes - coalesce(written_bytes, 0), 0)) AS called, sum(part * coalesce(written_bytes, 0)) AS written
        FROM polls
        GROUP BY cluster, host, run, stage, recording_id, process
    )
    GROUP BY cluster, host, run, stage
), kinds AS (
    SELECT cluster, host, run, mount, arg_max(kind, ts) AS storage_kind
    FROM evidence.mounts JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id)
    GROUP BY ALL
), joined AS (
    SELECT *, read_seconds / telling_seconds AS to_wall,
           -- Any program touches a few files.
           if(waited_seconds >= 0.1 OR read_bytes >= 8000000, coalesce(waited_mount, mapped_mount), NULL) AS mount,
           -- Causes are known by the second, so those of a brief stage, or of a busy one's edges, are its neighbours'.
           seconds < 0.25 AS is_brief, 1 - busy_seconds / all_seconds AS idle_share,
           idle_share <= 0.1 OR (is_brief AND idle_share < 1) OR (idle_share <= 0.5 AND idle_share * seconds < 0.5) AS is_busy
    FROM stages JOIN owners USING (cluster, host, run)
    LEFT JOIN summed USING (cluster, host, run, stage) LEFT JOIN parts USING (cluster, host, run, stage)
    LEFT JOIN reads USING (cluster, host, run, stage)
    WHERE read_seconds > 0 OR all_seconds > 0
)
SELECT cluster, host, team, namespace, workload, run, stage, phase, rules.position_of(stage) AS position,
       make_timestamptz(first_us) AS started_at, make_timestamptz(last_us) AS ended_at, seconds::DOUBLE AS seconds,
       coalesce(all_seconds, 0) AS gpu_seconds, coalesce(busy_seconds, 0) AS busy_seconds,
       if(all_seconds IS NULL AND is_priced, 0, cost) AS cost,
       CASE WHEN is_busy THEN 'busy' WHEN NOT is_brief THEN leader.cause END AS cause, if(is_busy OR is_brief, NULL, leader.resource) AS resource,
       to_wall * (network + saving) AS download_seconds, to_wall * (storage - saving) AS storage_seconds,
       to_wall * driver AS vram_seconds, to_wall * cpu AS cpu_seconds,
       read_bytes::BIGINT AS read_bytes,
       -- Less is a few CPU samples.
       if(storage_seconds >= 0.05, read_bytes / 1e6 / storage_seconds, NULL) AS read_mb_per_second,
       mount, storage_kind, is_complete, starts, make_timestamptz(kernel_us) AS first_kernel_at, token_source,
       uncached_bytes::BIGINT AS uncached_bytes, written_bytes::BIGINT AS written_bytes, coalesce(unpriced_seconds, 0) AS unpriced_seconds
FROM joined LEFT JOIN kinds USING (cluster, host, run, mount);

COMMENT ON VIEW phases IS 'Each stage of each run, from its allocation to its tail, with its time, cost and leading cause.';
