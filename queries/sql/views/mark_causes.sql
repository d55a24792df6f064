-- One row per recording, device, owner, second, cause and list of marks: its `part` of that cause's time.
-- The parts add up to one, which is what makes `marked_time` conserve.
--
-- Causes are measured by the second. Where marks share one, each first takes the causes that it has in that
-- minute's seconds whose idle time is three quarters its own, as far as this second has them. The rest goes pro rata.
CREATE VIEW rules.mark_causes AS
WITH shares AS MATERIALIZED (
    FROM rules.mark_shares
), causes AS (
    SELECT recording_id, device, run, second, state, cause, sum(gpu_seconds) AS seconds,
           sum(gpu_seconds) / nullif(sum(sum(gpu_seconds)) OVER (PARTITION BY recording_id, device, run, second, state), 0) AS of_state
    FROM (
        SELECT * REPLACE (if(cause = 'unallocated', recording_id, run) AS run), coalesce(mig_uuid, gpu_uuid) AS device FROM rules.blocks
    ) SEMI JOIN shares USING (recording_id, device, run)
    GROUP BY recording_id, device, run, second, state, cause
), pairs AS MATERIALIZED (
    SELECT recording_id, device, run, second, second // 60 AS minute, state, cause, seconds, of_state, marks, coalesce(marks[-1], '') AS mark,
           CASE state WHEN 'busy' THEN busy_share WHEN 'idle' THEN idle_share ELSE unobserved_share END AS share
    FROM causes JOIN shares USING (recording_id, device, run, second)
), habits AS (
    -- Hardly a second is one mark's alone, since samples blur the edges. So this counts the part of a cause
    -- that the others' shares are too small to hold.
    SELECT recording_id, device, run, minute, mark, cause, sum(seconds / of_state * (of_state + share - 1)) AS weight,
           weight / sum(weight) OVER (PARTITION BY recording_id, device, run, minute, mark) AS usual
    FROM pairs
    WHERE state = 'idle' AND share >= 0.75 AND of_state + share > 1 + 1e-9
    GROUP BY recording_id, device, run, minute, mark, cause
), taken AS (
    SELECT *, share * coalesce(usual, 0) AS claim,
           claim * of_state / greatest(sum(claim) OVER (PARTITION BY recording_id, device, run, second, cause), of_state) AS took
    FROM pairs LEFT JOIN habits USING (recording_id, device, run, minute, mark, cause)
    WHERE state = 'idle' AND of_state > 0 AND share > 0 AND share < 1
), rests AS (
    SELECT *, greatest(share - sum(took) OVER (PARTITION BY recording_id, device, run, second, marks), 1e-15) AS mark_rest,
           greatest(of_state - sum(took) OVER (PARTITION BY recording_id, device, run, second, cause), 0) AS cause_rest
    FROM taken
)
SELECT recording_id, device, run, second, cause, marks,
       (took + cause_rest * mark_rest / sum(mark_rest) OVER (PARTITION BY recording_id, device, run, second, cause)) / of_state AS part
FROM rests
UNION ALL
SELECT recording_id, device, run, second, cause, marks, share
FROM pairs
WHERE state <> 'idle' OR share = 1;
