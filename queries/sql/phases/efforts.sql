-- One row per life and second of its start-up: what its threads did.
--
-- The leader is the main thread or the feeder of the holder, or before that exists, of its youngest
-- ancestor. Background threads poll sockets all the time, so another's wait for the network is a
-- download only while the leader waits, and if that thread ever wakes it or is in a newer process.
CREATE OR REPLACE TABLE rules.efforts AS
WITH windows AS MATERIALIZED (
    SELECT life, tenure, greatest(spawn_us, held_us - 21600000000) AS from_us,
           least(end_us, coalesce(held_us, spawn_us) + 21600000000, first_us + 1800000000) AS to_us
    FROM rules.lives LEFT JOIN (SELECT DISTINCT life, first_us FROM rules.kernels) USING (life)
    WHERE is_seen AND spawn_us IS NOT NULL
), seconds AS MATERIALIZED (
    SELECT ticks.life, tenure, second, recording_id AS leaders_recording, process AS leader, born_us AS leader_born_us
    FROM (SELECT *, unnest(rules.seconds_of(from_us, to_us)) AS second FROM windows) AS ticks
    ASOF LEFT JOIN rules.lineages ON lineages.life = ticks.life AND second * 1000000 + 500000 >= born_us
), members AS MATERIALIZED (
    SELECT recording_id, thread, tenure, process, is_collective, processes.start_us AS born_us, thread IN (process, feeder) AS may_lead
    FROM rules.threads JOIN (SELECT recording_id, run, tenure FROM rules.tenures) USING (recording_id, run)
    JOIN rules.processes USING (recording_id, process)
    LEFT JOIN (SELECT recording_id, process, thread AS feeder FROM rules.feeders) USING (recording_id, process)
), spent AS (
    SELECT recording_id, thread, tenure, epoch_us(ts) // 1000000 AS second, state, resource, detail, waker, in_cuda, cuda_call, duration_us
    FROM evidence.thread_sums JOIN members USING (recording_id, thread)
    UNION ALL
    SELECT recording_id, thread, tenure, epoch_us(ts) // 1000000, 'sampled ' || state, resource, detail, NULL, in_cuda, cuda_call, samples * 20408
    FROM evidence.cpu_samples JOIN members USING (recording_id, thread)
    UNION ALL
    SELECT DISTINCT recording_id, thread, tenure, second, state, resource, detail, waker, in_cuda, cuda_call, rules.part_in(second, start_us, end_us)
    FROM (
        SELECT *, unnest(rules.seconds_of(greatest(start_us, from_us), least(end_us, to_us))) AS second
        FROM rules.spans JOIN members USING (recording_id, thread) JOIN windows USING (tenure)
        WHERE start_us < to_us AND end_us > from_us AND (may_lead OR state = 'outbound_socket')
    )
), threads AS MATERIALIZED (
    SELECT life, second, recording_id, thread,
           coalesce(may_lead AND process = leader AND recording_id = leaders_recording, false) AS leads,
           born_us > leader_born_us AS is_newer,
           list(DISTINCT waker) FILTER (state <> 'gil' AND waker IS NOT NULL) AS wakers,
           sum(duration_us) FILTER (state = 'outbound_socket' AND NOT is_collective AND coalesce(role, 'data') = 'data') AS network_us,
           sum(duration_us) FILTER (state IN ('futex', 'pipe', 'epoll', 'signal', 'child', 'child_poll')) AS waiting_us,
           sum(duration_us) FILTER (state IN ('file', 'sampled file')) AS file_us,
           sum(duration_us) FILTER (state IN ('file', 'sampled file') AND detail = 'lookup') AS lookup_us,
           sum(duration_us) FILTER (state IN ('file', 'sampled file') AND detail = 'fault') AS fault_us,
           sum(duration_us) FILTER (cuda_call = 'alloc') AS alloc_us,
           -- Time queued for a core is part of whatever else the thread did.
           1e6 / greatest(1e6 - coalesce(sum(duration_us) FILTER (state IN ('runnable', 'throttled')), 0), 1e5) AS stretch,
           sum(duration_us) FILTER (state IN ('running', 'runnable', 'throttled', 'file', 'memory') OR cuda_call = 'alloc') AS active_us,
           sum(duration_us) FILTER (cuda_call IS DISTINCT FROM 'alloc' AND state NOT IN ('runnable', 'throttled') AND (
               state LIKE '%gpu_device' OR cuda_call = 'other' OR (in_cuda AND (state IN ('futex', 'running') OR state LIKE 'sampled %'))
           )) AS driver_us
    FROM spent JOIN seconds USING (tenure, second) JOIN members USING (recording_id, thread) LEFT JOIN rules.roles USING (resource)
    GROUP BY life, second, recording_id, thread, leads, is_newer
), helpers AS (
    SELECT DISTINCT life, recording_id, thread, true AS wakes_leader
    FROM (SELECT life, recording_id, unnest(wakers) AS thread FROM threads WHERE leads)
)
SELECT life, second,
       least(1000000, coalesce(max(network_us) FILTER (leads), 0) + least(
           coalesce(max(waiting_us) FILTER (leads), 0), coalesce(max(network_us) FILTER (NOT leads AND (is_newer OR wakes_leader)), 0)
       ))::BIGINT AS download_us,
       least(1000000, coalesce(max(file_us * stretch) FILTER (leads), 0))::BIGINT AS file_us,
       coalesce(max(lookup_us / file_us) FILTER (leads), 0) AS lookup_share,
       coalesce(max(fault_us / file_us) FILTER (leads), 0) AS fault_share,
       least(1000000, coalesce(max(driver_us * stretch) FILTER (leads), 0))::BIGINT AS driver_us,
       least(1000000, coalesce(max(alloc_us) FILTER (leads), 0))::BIGINT AS alloc_us,
       least(1000000, greatest(max(active_us), max(driver_us * stretch) FILTER (leads), 0))::BIGINT AS active_us
FROM threads LEFT JOIN helpers USING (life, recording_id, thread)
GROUP BY life, second;
