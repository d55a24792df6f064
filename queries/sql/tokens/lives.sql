-- One row per recording and model server that answered: when it lived, and which `instance` it is.
--
-- Lives are one instance where two recordings, or two targets of one, saw the same server: the same process
-- listened. Where that is not known, or several share the port, the port and what is behind it decide.
DROP SCHEMA IF EXISTS tokens CASCADE;
CREATE SCHEMA tokens;

CREATE TABLE tokens.lives AS
WITH RECURSIVE recordings AS (
    SELECT recording_id, any_value(cluster) AS cluster, any_value(host) AS host,
           min(own_start_us) AS watched_from_us, max(end_us) AS watched_to_us
    FROM rules.coverage
    GROUP BY recording_id
), answers AS (
    SELECT recording_id, server, min(end_us) AS first_us, max(end_us) AS last_us
    FROM rules.server_samples
    WHERE missing IS NULL
    GROUP BY ALL
), holders AS (
    SELECT recording_id, server, list(pid) AS holder_pids, min(nullif(start_us, 0)) AS start_us, max(end_us) AS end_us
    FROM evidence.server_holders JOIN rules.processes USING (recording_id, process)
    GROUP BY ALL
), described AS MATERIALIZED (
    SELECT row_number() OVER (ORDER BY recording_id, server) AS life,
           recording_id, server, cluster, host, model_servers.kind, source, port, model_servers.run, caller,
           watched_from_us, watched_to_us, first_us, last_us, nullif(listeners.pid, 0) AS pid, holder_pids,
           coalesce(nullif(listeners.start_us, 0), holders.start_us) AS born_us,
           least(listeners.end_us, holders.end_us, epoch_us(runs.ended_at), watched_to_us) AS ended_us
    FROM rules.model_servers
    JOIN answers USING (recording_id, server)
    JOIN recordings USING (recording_id)
    LEFT JOIN holders USING (recording_id, server)
    LEFT JOIN rules.runs USING (recording_id, run)
    LEFT JOIN rules.processes AS listeners USING (recording_id, process)
), same AS (
    SELECT one.life, other.life AS twin
    FROM described AS one JOIN described AS other USING (cluster, host, kind, pid)
    -- Pids come again, and `/proc` gives a start time only to a hundredth of a second.
    WHERE coalesce(abs(one.born_us - other.born_us) < 30000, true)
    UNION ALL
    SELECT one.life, other.life
    FROM described AS one JOIN described AS other USING (cluster, host, kind, port)
    WHERE one.first_us <= other.last_us AND one.last_us >= other.first_us AND one.recording_id <> other.recording_id
      AND coalesce(list_has_any(one.holder_pids, other.holder_pids), one.run = other.run, one.pid IS NULL OR other.pid IS NULL)
), reached AS (
    SELECT life, life AS instance FROM described
    UNION
    SELECT twin, instance FROM reached JOIN same USING (life) WHERE twin > instance
)
SELECT * EXCLUDE (life, pid, holder_pids, ended_us),
       -- An end that nobody saw is no later than the start of the next life on the port.
       greatest(last_us, least(ended_us, (
           SELECT min(coalesce(later.born_us, later.first_us)) FROM described AS later
           WHERE later.recording_id = described.recording_id AND later.port = described.port
             AND later.run IS NOT DISTINCT FROM described.run AND coalesce(later.born_us, later.first_us) > described.last_us
       ))) AS died_us
FROM described JOIN (SELECT life, min(instance) AS instance FROM reached GROUP BY life) USING (life);
