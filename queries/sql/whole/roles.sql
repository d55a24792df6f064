-- One row per port or peer that `--treat` names. The most specific entry wins, and then the last.
CREATE TABLE rules.roles AS
WITH resources AS (
    SELECT resource FROM evidence.socket_spans
    UNION
    SELECT resource FROM evidence.thread_sums WHERE state IN ('inbound_socket', 'outbound_socket')
    UNION
    SELECT resource FROM rules.spans WHERE state IN ('inbound_socket', 'outbound_socket')
)
SELECT resource, arg_max(role, (address IS NOT NULL, port IS NOT NULL, position)) AS role
FROM resources JOIN rules.treatments
  ON (address IS NULL OR starts_with(resource, address || ':'))
 AND (port IS NULL OR ends_with(resource, ':' || port) OR resource = 'port ' || port)
GROUP BY resource;
