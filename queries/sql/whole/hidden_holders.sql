-- One row per recording, device and minute in which an empty list of holders proves nothing.
CREATE TABLE rules.hidden_holders AS
WITH held AS (
    SELECT recording_id, device, start_us - 2000000 AS from_us,
           max(end_us) OVER (PARTITION BY recording_id, device ORDER BY start_us) + 2000000 AS to_us
    FROM rules.holds
), polls AS (
    SELECT recording_id, gpu_uuid, epoch_us(ts) AS polled_us FROM rules.polls
), work AS (
    -- An exporter's mean does not say when in its interval the work was, and can itself be an interval late.
    SELECT *, epoch_us(ts) AS at_us,
           at_us - if(method = 'dcgm', greatest(60000000, 2 * (epoch_us(end_ts) - at_us)), 0) AS earliest_us,
           if(method = 'dcgm', epoch_us(end_ts) + 30000000, at_us) AS latest_us
    FROM (SELECT *, epoch_us(ts) // 60000000 AS minute FROM rules.samples WHERE busy_percent > 0)
    -- Nearly all work is in a minute that is held throughout, and need not be looked at.
    ANTI JOIN (SELECT recording_id, device, unnest(range(start_us // 60000000 + 1, end_us // 60000000)) AS minute FROM rules.holds)
        USING (recording_id, device, minute)
), stray_work AS (
    -- Work with no holder anywhere near it: inside a container, NVML drops processes from its list.
    -- Less than a second of it in ten minutes can be a process that came and went between two polls,
    -- and a sample from GPM or DCGM lasts its whole interval however little work it had.
    SELECT work.recording_id, work.device, minute
    FROM work
    ASOF LEFT JOIN held ON held.recording_id = work.recording_id AND held.device = work.device AND latest_us >= from_us
    -- The ring also remembers work from when nobody was asking for holders.
    ASOF JOIN polls ON polls.recording_id = work.recording_id AND polls.gpu_uuid = work.gpu_uuid AND at_us + 1000000 >= polled_us
    JOIN (SELECT recording_id, gpu_uuid, min(polled_us) AS first_poll_us FROM polls GROUP BY ALL) AS watched
      ON watched.recording_id = work.recording_id AND watched.gpu_uuid = work.gpu_uuid
    WHERE (to_us IS NULL OR earliest_us > to_us) AND at_us < polled_us + 5000000 AND earliest_us + 1000000 >= first_poll_us
    GROUP BY work.recording_id, work.device, minute
    QUALIFY sum(sum((epoch_us(end_ts) - at_us) * if(method IN ('gpm', 'dcgm'), busy_percent / 100, 1))) OVER (
        PARTITION BY work.recording_id, work.device ORDER BY minute RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING
    ) >= 1000000
), unlisted AS (
    SELECT recording_id, gpu_uuid, epoch_us(ts) // 60000000 AS minute
    FROM rules.polls
    GROUP BY ALL
    HAVING count(holder_count) = 0
), reasons AS (
    SELECT recording_id, device, unnest(range(minute - 5, minute + 6)) AS minute,
           'NVML hides the holder; run whyidle in the host PID namespace' AS why, 2 AS priority
    FROM stray_work
    UNION ALL
    SELECT recording_id, coalesce(mig_uuid, gpu_uuid), minute, 'NVML gives no list of processes', 1
    FROM unlisted JOIN (
        SELECT recording_id, gpu_uuid, mig_uuid FROM rules.slices
        UNION
        SELECT recording_id, gpu_uuid, NULL FROM rules.coverage
    ) USING (recording_id, gpu_uuid)
)
SELECT recording_id, device, minute, arg_min(why, priority) AS why
FROM reasons
GROUP BY ALL;
