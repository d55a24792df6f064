-- Adds the hour to `blocks`: each owner's share of busy, unobserved and idle time, the last by cause.
INSERT INTO rules.blocks BY NAME
WITH faulty AS (
    SELECT recording_id, gpu_time.device, second, 'Xid ' || arg_min(xid, start_us) AS fault
    FROM rules.gpu_time JOIN rules.faults USING (gpu_uuid)
    WHERE faults.device IN (gpu_uuid, gpu_time.device) AND second * 1000000 + 500000 BETWEEN start_us AND end_us
    GROUP BY ALL
), gaps AS (
    SELECT recording_id, second, arg_max(reason, (rules.part_in(second, start_us, end_us), reason)) AS gap
    FROM (
        SELECT *, unnest(rules.seconds_of(
            greatest(start_us, rules.hour_start_us()), least(end_us, rules.hour_end_us())
        )) AS second
        FROM rules.gaps ANTI JOIN rules.imports USING (recording_id)
    )
    GROUP BY ALL
), shares AS MATERIALIZED (
    SELECT second, recording_id, gpu_uuid, mig_uuid, device, fault, owner, payer, workload, share_method, used_method,
           is_estimate, is_long_mean, missing, gap,
           coalesce(is_assumed, false) AS is_assumed,
           CASE WHEN is_sampled THEN 'proc' WHEN traced THEN 'ebpf' ELSE 'nvml' END AS source,
           fraction * coalesce(share, 1) * busy_us / 1e6 AS busy_seconds,
           fraction * coalesce(used_share, 1) * busy_us / 1e6 AS used_busy_seconds,
           if(fault IS NULL, least(observed_us - busy_us, greatest(covered_us - owned_us, 0)), 0) AS free_us,
           fraction * coalesce(share, 1) * free_us / 1e6 AS free_seconds,
           fraction * coalesce(share, 1) * (observed_us - busy_us - free_us) / 1e6 AS idle_seconds,
           fraction * coalesce(share, 1) * (covered_us - observed_us) / 1e6 AS unobserved_seconds,
           coalesce(was_given AND NOT is_holding, false) AS is_unused,
           -- With no threads to go by, a server's gauges still tell the time with no request, and that with a queue.
           coalesce(tells_demand AND NOT traced AND is_holding AND NOT may_be_loading, false) AS is_scraped,
           1 - busy_us / greatest(observed_us, 1) AS idle_share,
           if(is_scraped, least((1 - open_share) / greatest(idle_share, 1e-9), 1), 0) AS quiet_share,
           if(is_scraped, least(waiting_share / greatest(idle_share, 1e-9), 1 - quiet_share), 0) AS queued_share,
           is_stuck, metrics_port,
           -- Why idle time would have no cause; NULL if the GPU is simply free, or unused.
           CASE WHEN owner IS NULL THEN hidden.why
                WHEN is_unused AND is_in_doubt AND owner = payer THEN 'its processes could not be told from others'''
                WHEN is_unused THEN hidden.why
                WHEN is_mps_server THEN 'NVML names only the MPS server'
                WHEN run IS NULL THEN 'the holder is not visible; run whyidle in the host PID namespace'
                WHEN is_traced_later THEN 'the job was not traced yet'
                WHEN traced THEN 'kernel evidence was lost'
                WHEN owner = run THEN 'no kernel evidence'
                ELSE 'the holder was not traced' END AS unexplained
    FROM (SELECT *, second // 60 AS minute FROM rules.gpu_time)
    LEFT JOIN rules.owners USING (recording_id, gpu_uuid, device, second)
    LEFT JOIN rules.hidden_holders AS hidden USING (recording_id, device, minute)
    LEFT JOIN gaps USING (recording_id, second)
    LEFT JOIN faulty USING (recording_id, device, second)
    LEFT JOIN rules.queues USING (run, device, second)
), entries AS (
    SELECT shares.*, 'busy' AS state, 'busy' AS cause, NULL::VARCHAR AS resource,
           if(is_estimate, 'medium', 'high') AS confidence, busy_seconds AS gpu_seconds,
           NULL::VARCHAR AS operation, NULL::VARCHAR[] AS path, NULL::BOOLEAN AS is_overlapped
    FROM shares
    UNION ALL
    SELECT shares.*, 'unobserved', 'unobserved', coalesce(missing, gap, 'no samples from NVML'), 'low', unobserved_seconds,
           NULL, NULL, NULL
    FROM shares
    UNION ALL
    SELECT shares.* REPLACE (NULL AS payer, NULL AS workload, NULL AS share_method, 'nvml' AS source),
           'idle', 'unallocated', NULL, 'high', free_seconds, NULL, NULL, NULL
    FROM shares
    UNION ALL
    SELECT shares.*, 'idle', 'gpu_fault', fault, 'high', idle_seconds, NULL, NULL, NULL
    FROM shares
    WHERE fault IS NOT NULL
    UNION ALL
    SELECT shares.*, 'idle', 'no_demand', metrics_port, if(is_stuck, 'low', 'medium'), idle_seconds * quiet_share, NULL, NULL, NULL
    FROM shares
    WHERE fault IS NULL AND is_scraped
    UNION ALL
    -- On a GPU that mostly works, the gaps may as well be the server's own work between steps.
    SELECT shares.*, 'idle', 'batching', NULL, if(idle_share > 0.5, 'medium', 'low'), idle_seconds * queued_share, NULL, NULL, NULL
    FROM shares
    WHERE fault IS NULL AND is_scraped
    UNION ALL
    SELECT shares.*, 'idle',
           CASE WHEN is_parked THEN 'allocated_unused'
                WHEN answers.cause IS NOT NULL THEN answers.cause
                WHEN question IS NOT NULL OR unexplained IS NOT NULL THEN 'unknown'
                WHEN is_unused THEN 'allocated_unused'
                ELSE 'unallocated' END,
           CASE WHEN is_parked THEN NULL
                WHEN answers.cause IS NOT NULL THEN answers.resource
                WHEN question IS NOT NULL THEN 'kernel evidence was lost'
                ELSE unexplained END,
           CASE WHEN is_assumed THEN 'low'
                -- A mean of half a minute does not say which of its seconds were idle.
                WHEN is_long_mean AND answers.confidence = 'high' THEN 'medium'
                ELSE coalesce(answers.confidence::VARCHAR, if(question IS NULL AND unexplained IS NULL, 'high', 'low')) END,
           idle_seconds * (1 - quiet_share - queued_share) * coalesce(weight, 1) * coalesce(answers.share, 1),
           operation, if(is_parked, NULL, path), is_overlapped
    FROM shares
    LEFT JOIN (
        SELECT question, gpu_recording_id AS recording_id, device, second, owner, weight, is_stand_in FROM rules.questions
    ) USING (recording_id, device, second, owner)
    LEFT JOIN rules.verdicts AS answers USING (question),
    -- A pod that runs `sleep infinity` until someone starts a program in it is not starting that program.
    (SELECT is_unused AND is_stand_in AND answers.cause = 'sleep' AS is_parked)
    WHERE fault IS NULL
)
SELECT second, second + 1 AS end_second, recording_id, gpu_uuid, mig_uuid, payer AS run, workload, share_method, state, cause,
       resource, source, confidence, gpu_seconds, operation, path, is_overlapped,
       if(state = 'busy', entries.used_method, share_method) AS used_method,
       if(state = 'busy', used_busy_seconds, gpu_seconds) AS used_seconds
FROM entries
WHERE gpu_seconds > 0 OR used_seconds > 0;
