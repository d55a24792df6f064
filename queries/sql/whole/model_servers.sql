-- One row per recording and model server: its latest description. A server outside any run has the
-- run that the ledger gives its holder.
CREATE TABLE rules.model_servers AS
SELECT recording_id, server, kind, source, port, process, coalesce(servers.run, holders.run) AS run, caller, peer
FROM evidence.servers
LEFT JOIN (
    SELECT recording_id, server, min(run) AS run
    FROM evidence.server_holders JOIN rules.identities USING (recording_id, process)
    GROUP BY ALL
) AS holders USING (recording_id, server)
QUALIFY row_number() OVER (PARTITION BY recording_id, server ORDER BY ts DESC) = 1;
