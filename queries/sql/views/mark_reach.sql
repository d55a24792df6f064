-- One row per sender of marks (a run, or a process of it) and `owner` and `device` whose time they name.
-- With no device, it is all that the owner has on that host.
--
-- A process speaks for the GPUs that it works on, else for those of its descendants, else as its parent does.
-- Another recording of the host may win those GPUs' time, and know their holder by another run's name.
CREATE VIEW rules.mark_reach AS
WITH RECURSIVE senders AS MATERIALIZED (
    SELECT DISTINCT recording_id, run, process FROM rules.marks
), holds AS MATERIALIZED (
    SELECT recording_id, process, run, device, sum(work) > 0 AS has_worked, min(start_us) AS start_us, max(end_us) AS end_us
    FROM rules.holds
    GROUP BY ALL
), holders AS MATERIALIZED (
    SELECT recording_id, run, process AS holder, bool_or(has_worked) AS is_worker,
           count(*) OVER (PARTITION BY recording_id, run) AS holders
    FROM holds SEMI JOIN senders USING (recording_id, run)
    GROUP BY recording_id, run, process
), lineage AS (
    SELECT recording_id, process, process AS ancestor, 0 AS height
    FROM (SELECT recording_id, process FROM senders UNION SELECT recording_id, holder FROM holders)
    UNION ALL
    SELECT lineage.recording_id, lineage.process, parent, height + 1
    FROM lineage JOIN rules.processes ON processes.recording_id = lineage.recording_id AND processes.process = ancestor
    WHERE parent IS NOT NULL AND height < 100
), nearest AS MATERIALIZED (
    SELECT recording_id, run, process, holder, holders
    FROM senders JOIN lineage USING (recording_id, process)
    JOIN (SELECT recording_id, process AS holder, ancestor FROM lineage) USING (recording_id, ancestor)
    JOIN holders USING (recording_id, run, holder)
    QUALIFY rank() OVER (PARTITION BY recording_id, run, process ORDER BY height, (holder = ancestor AND is_worker) DESC) = 1
), spoken_for AS (
    SELECT recording_id, run, process, holder, count(*) OVER (PARTITION BY recording_id, run, process) = holders AS is_for_all
    FROM nearest
    UNION ALL
    SELECT recording_id, run, process, holder, true
    FROM (FROM senders ANTI JOIN nearest USING (recording_id, run, process)) LEFT JOIN holders USING (recording_id, run)
), devices AS MATERIALIZED (
    -- A rank often keeps an unused context on the first GPU.
    SELECT spoken_for.*, device, start_us, end_us
    FROM spoken_for LEFT JOIN (SELECT * RENAME (process AS holder) FROM holds) USING (recording_id, run, holder)
    QUALIFY is_for_all OR has_worked = max(has_worked) OVER (PARTITION BY recording_id, holder)
), named AS (
    SELECT recording_id, run, process, run AS owner, if(is_for_all, NULL, device) AS device FROM devices
    UNION
    SELECT devices.recording_id, devices.run, devices.process, others.run, devices.device
    FROM devices
    JOIN rules.processes AS here ON here.recording_id = devices.recording_id AND here.process = holder
    JOIN (SELECT holds.run, device, pid, processes.start_us FROM holds JOIN rules.processes USING (recording_id, process)) AS others
      ON others.device = devices.device AND others.pid = here.pid
    WHERE abs(others.start_us - here.start_us) < 30000 AND others.run <> devices.run
    UNION
    -- A sole claimant whose processes are not known pays for whoever holds its device.
    SELECT devices.recording_id, devices.run, process, min(allocations.run), device
    FROM devices JOIN rules.allocations USING (device)
    WHERE allocations.start_us < devices.end_us AND allocations.end_us > devices.start_us
    GROUP BY ALL
    HAVING count(DISTINCT allocations.run) = 1 AND NOT bool_or(is_identified)
)
FROM named JOIN (SELECT DISTINCT recording_id, cluster, host FROM rules.coverage) USING (recording_id);
