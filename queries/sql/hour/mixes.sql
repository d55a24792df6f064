-- One row per thread and part of its time, with its `series`. A part either passes on to a `waker`, or ends in
-- a `cause`. `relation` says how the part can overlap the GPU's work.
CREATE OR REPLACE TABLE rules.mixes AS
WITH woken AS MATERIALIZED (
    SELECT activities.rowid AS activity, activities.thread, waker, coalesce(wakers.process = threads.process, false) AS is_by_launcher,
           unnest(series, recursive := true)
    FROM rules.activities
    LEFT JOIN rules.threads USING (recording_id, thread)
    LEFT JOIN rules.cuda_threads AS wakers ON wakers.recording_id = activities.recording_id AND wakers.thread = waker
    WHERE waker IS NOT NULL
), split AS (
    -- What its waker did can differ from second to second.
    SELECT activity, if(active_us IS NULL, NULL, true) AS is_present, is_drivers, active_us >= 0.8 * awaited_us AS is_relieved,
           list({tick: tick, duration_us: duration_us}) AS split_series
    FROM woken
    LEFT JOIN (SELECT * RENAME (thread AS waker) FROM rules.presence) USING (tick, waker)
    LEFT JOIN (SELECT tick, thread, waker, sum(duration_us) AS awaited_us FROM woken WHERE is_by_launcher GROUP BY ALL)
        USING (tick, thread, waker)
    GROUP BY ALL
), judged AS (
    SELECT recording_id, thread, coalesce(split_series, series) AS series, state, cuda_call, sync_step, ended_by, is_sampled,
           detail IS NOT DISTINCT FROM 'event_loop' AS in_loop,
           coalesce(has_timeout, false) AS is_timed, ended_by IS NOT DISTINCT FROM 'interrupt' AS has_timed_out,
           if(state = 'file' OR in_loop, detail, NULL) AS operation,
           CASE WHEN cuda_call = 'sync' THEN 'gpu_wait'
                WHEN state IN ('runnable', 'throttled') THEN 'queue'
                WHEN cuda_call = 'alloc' THEN 'wait'
                WHEN on_cpu AND in_cuda THEN 'spin'
                WHEN on_cpu THEN 'compute'
                WHEN state = 'gpu_device' THEN 'gpu_wait'
                -- Woken by any other thread, the address of libcuda on its stack was a stale one.
                WHEN in_cuda AND state IN ('futex', 'timer', 'pipe') AND coalesce(is_drivers, true) THEN 'gpu_wait'
                -- A sibling that launches in its place, as PyTorch's backward pass does.
                WHEN state = 'futex' AND is_relieved THEN 'relay'
                ELSE 'wait' END AS relation,
           -- Causes that the state alone does not give.
           CASE WHEN state = 'runnable' AND is_polling THEN 'polling'
                WHEN relation = 'queue' THEN NULL
                WHEN cuda_call = 'alloc' THEN 'vram_alloc'
                WHEN cuda_call = 'sync' AND state NOT IN ('runnable', 'throttled') THEN 'driver'
                WHEN state NOT IN ('inbound_socket', 'outbound_socket', 'epoll') THEN NULL
                WHEN role = 'demand' THEN 'no_demand'
                WHEN role = 'data' THEN 'network'
                WHEN role = 'rank' OR (is_collective AND is_present IS NULL) THEN 'peer_wait' END AS known_cause,
           CASE WHEN passes_on AND is_present AND waker <> thread AND known_cause IS NULL THEN waker END AS next_thread,
           coalesce(is_inferred OR ended_by = 'guess', false) AS is_inferred,
           has_timed_out AND on_timeout IS NOT NULL AS timed_out,
           -- The waker was traced, but its evidence for this second is missing.
           passes_on AND ended_by IS NOT DISTINCT FROM 'thread' AND is_present IS NULL AS is_cut_off,
           meanings.* EXCLUDE (state), resource, threads.name AS thread_name, cgroup
    FROM (SELECT *, rowid AS activity FROM rules.activities)
    LEFT JOIN split USING (activity)
    LEFT JOIN rules.meanings USING (state)
    LEFT JOIN (SELECT DISTINCT recording_id, source = 'proc' AS is_sampled FROM rules.coverage) USING (recording_id)
    LEFT JOIN rules.roles USING (resource)
    LEFT JOIN rules.threads USING (recording_id, thread)
    LEFT JOIN (SELECT recording_id, process, cgroup FROM rules.processes) USING (recording_id, process)
)
SELECT row_number() OVER () AS mix, recording_id, thread, relation, state, in_loop, is_timed, has_timed_out, operation, cuda_call,
       sync_step, is_inferred, next_thread AS waker,
       CASE WHEN next_thread IS NOT NULL THEN NULL
            WHEN known_cause IS NOT NULL THEN known_cause
            WHEN is_cut_off THEN 'unknown'
            WHEN timed_out THEN on_timeout
            -- A state that a later release records.
            ELSE coalesce(judged.cause, 'unknown') END AS cause,
       CASE WHEN next_thread IS NOT NULL OR known_cause IN ('vram_alloc', 'driver') THEN NULL
            WHEN known_cause = 'polling' THEN thread_name
            WHEN known_cause IS NOT NULL THEN judged.resource
            WHEN is_cut_off THEN 'kernel evidence was lost'
            WHEN timed_out THEN thread_name
            ELSE coalesce(judged.resource, CASE names WHEN 'thread' THEN thread_name
                                                      WHEN 'cgroup' THEN cgroup ELSE names END) END AS resource,
       CASE WHEN next_thread IS NOT NULL THEN CASE WHEN ended_by = 'guess' THEN 'low' WHEN is_inferred THEN 'medium' ELSE 'high' END
            WHEN known_cause IS NOT NULL THEN if(known_cause = 'polling', 'medium', 'high')
            WHEN is_cut_off THEN 'low'
            WHEN timed_out THEN judged.confidence
            -- `/proc` shows a loop's descriptors, but not which of them it awaits.
            WHEN in_loop AND is_sampled THEN 'low'
            -- A lock's other side is known to be outside only if it has ended the wait.
            WHEN judged.cause = 'lock' AND state <> 'file_lock' THEN if(ended_by = 'outsider', 'high', 'low')
            ELSE coalesce(judged.confidence, 'low') END::rules.confidence AS confidence,
       list_filter(series, lambda moment: moment.duration_us > 0) AS series
FROM judged;
