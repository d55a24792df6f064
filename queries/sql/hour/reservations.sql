-- One row per recording, device, turn and owner, with its share on the reserved basis.
--
-- `owner` is whose threads explain the time, and `payer` whose time it is. A claimant is a run that was
-- given the device; a stranger is any other that holds it.
CREATE OR REPLACE TABLE rules.reservations AS
WITH parties AS MATERIALIZED (
    SELECT *, request IS NOT NULL AS is_claimant
    FROM rules.holders FULL JOIN (
        SELECT * RENAME (run AS owner, workload AS claimed_workload, start_us AS from_us, end_us AS to_us) FROM rules.claims
    ) USING (recording_id, gpu_uuid, device, second, owner)
), claimed AS (
    SELECT recording_id, device, second,
           bool_or(is_witness) AS saw_allocation, bool_or(is_mps) AS is_given_for_mps,
           -- A handover within the second is no sharing.
           count(request) = 1 OR max(from_us) >= min(to_us) AS is_exclusive,
           -- Some stranger could be any claimant's process.
           bool_or(NOT is_claimant) AND NOT bool_and(is_identified)
               OR bool_or(NOT is_claimant AND (run IS NULL OR is_mps_server)) AS is_in_doubt,
           -- It is taken to be that of a sole claimant with no other.
           is_in_doubt AND count(request) = 1 AND NOT bool_or(is_claimant AND is_holding IS NOT NULL) AS is_adopted,
           max(owner) FILTER (is_claimant) AS adopter, max(claimed_workload) AS adopters_workload,
           rules.part_in(second, least(min(from_us), min(start_us) FILTER (is_holding OR is_claimant)),
                                 greatest(max(to_us), max(end_us) FILTER (is_holding OR is_claimant))) AS owned_us
    FROM parties
    GROUP BY recording_id, device, second
    HAVING bool_or(is_claimant)
), joined AS MATERIALIZED (
    FROM parties LEFT JOIN claimed USING (recording_id, device, second)
), sharers AS (
    -- Given to nobody: its holders'.
    SELECT * REPLACE (rules.part_in(second, start_us, end_us) AS owned_us), run AS payer, false AS was_given
    FROM joined WHERE is_adopted IS NULL
    UNION ALL BY NAME
    -- Given to one run, which pays for what the strangers do.
    SELECT * REPLACE (adopters_workload AS workload), adopter AS payer, true AS was_given, 'exclusive' AS method
    FROM joined WHERE is_adopted AND NOT is_claimant
    UNION ALL BY NAME
    -- Else the claimants', by what each asked for.
    SELECT * REPLACE (owner AS run, claimed_workload AS workload), owner AS payer, true AS was_given,
           if(is_exclusive, 'exclusive', 'request') AS method, request AS weight
    FROM joined WHERE NOT is_adopted AND is_claimant
    UNION ALL BY NAME
    -- A stranger then has no share, but may have work to pay for on the used basis.
    SELECT *, run AS payer, false AS was_given, 'request' AS method, 0 AS weight
    FROM joined WHERE NOT is_adopted AND NOT is_claimant AND is_holding
), weighed AS (
    -- Holders share by their memory, or equally where NVML does not say.
    SELECT *, min(memory_bytes) OVER together > 0 AS has_memory, count(*) OVER together = 1 AS is_alone,
           coalesce(weight, if(has_memory, memory_bytes, 1)) AS part
    FROM sharers
    WINDOW together AS (PARTITION BY recording_id, device, second)
)
SELECT recording_id, gpu_uuid, device, second, owner, run, payer, workload, was_given, owned_us, is_alone,
       coalesce(COLUMNS([
           'saw_allocation', 'is_in_doubt', 'is_holding', 'traced', 'is_sampled', 'is_traced_later', 'is_command',
           'is_assumed', 'is_mps_server'
       ]), false),
       coalesce(is_mps_client OR is_given_for_mps, false) AS is_mps_client,
       coalesce(memory_bytes, 0) AS memory_bytes,
       coalesce(method, CASE WHEN is_alone THEN 'exclusive' WHEN has_memory THEN 'memory' ELSE 'equal' END) AS share_method,
       part / sum(part) OVER (PARTITION BY recording_id, device, second) AS share
FROM weighed;
