-- The three largest reasons for time that was not busy, each a cause and resource in one workload.
-- Anything under a hundredth of that time is noise. A GPU fault always comes first: it needs someone
-- to act. Then, with --run on a card given to several, that run's own.
-- Confidence is that of most of its time, and `run` is the latest, and `wait_chain` the path of most of its time.
WITH graded AS (
    SELECT cause, resource, workload, confidence, max(run) AS run, sum(gpu_seconds) AS seconds, sum(cost) AS spent,
           sum(overlapped_seconds) AS overlapped_seconds, sum(rest_seconds) AS rest_seconds,
           bool_or(is_own) AS is_own, bool_and(is_imported) AS is_imported
    FROM rules.sums
    WHERE state <> 'busy'
    GROUP BY ALL
), findings AS (
    SELECT cause, resource, workload, arg_max(confidence, (round(seconds, 6), confidence)) AS confidence, max(run) AS run,
           sum(seconds) AS gpu_seconds, sum(spent) AS cost, bool_or(is_own) AS is_own, bool_and(is_imported) AS is_imported,
           sum(overlapped_seconds) > gpu_seconds / 2 AS is_overlapped, round(100 * sum(rest_seconds) / gpu_seconds)::INTEGER AS rest_percent
    FROM graded
    GROUP BY cause, resource, workload
    QUALIFY gpu_seconds >= sum(gpu_seconds) OVER () / 100 OR cause = 'gpu_fault'
), chains AS (
    SELECT cause, resource, workload, chain AS wait_chain
    FROM (SELECT *, rules.chain(path, cause, resource, operation) AS chain FROM rules.sums WHERE path IS NOT NULL)
    GROUP BY cause, resource, workload, chain
    QUALIFY row_number() OVER (PARTITION BY cause, resource, workload ORDER BY round(sum(gpu_seconds), 6) DESC, chain) = 1
)
SELECT findings.* EXCLUDE (is_own, is_imported, rest_percent), wait_chain, meaning, CASE
       WHEN is_overlapped THEN 'The GPU also worked meanwhile, so this may cost nothing. If the job waits for its kernels, --cuda-probes can tell.'
       WHEN findings.cause = 'unobserved' AND is_imported THEN 'The import has no reading for this time. `whyidle-agent` measures without a break.'
       WHEN findings.cause = 'unobserved' THEN CASE findings.resource
           WHEN 'the agent was down' THEN 'The view `events` shows when it stopped and started; its log says why.'
           WHEN 'NVML was released on request' THEN 'Run `whyidle-agent resume` once the work on the driver is done.'
           WHEN 'NVML has no utilization in MIG mode without GPM' THEN 'Before Hopper, NVML cannot measure a MIG slice. The agent can read a dcgm-exporter instead: set `dcgm.url`.'
           ELSE if(findings.resource LIKE 'dcgm%', 'The agent''s log says more, and `whyidle-agent doctor` checks `dcgm.url`.', advice) END
       WHEN findings.cause = 'unknown' THEN CASE findings.resource
           WHEN 'no kernel evidence' THEN 'Record again with `sudo whyidle record`, which can trace the job.'
           WHEN 'imported: no kernel evidence' THEN CASE rest_percent
                   WHEN 0 THEN 'The GPU had work, with pauses between its kernels.'
                   WHEN 100 THEN 'The GPU read 0% in this time.'
                   ELSE 'The GPU read 0% in ' || rest_percent || '% of this time; in the rest it had work, with pauses between its kernels.' END
               || ' For causes, run `whyidle-agent` on its host, or one job under `sudo whyidle record`.'
           WHEN 'the holder was not traced' THEN 'This process held the GPU outside any recorded command; record it too.'
           WHEN 'the job was not traced yet' THEN 'The agent traces a job from its first use of a GPU. `whyidle record` also traces its start.'
           WHEN 'its processes could not be told from others''' THEN 'Run the agent in the host PID namespace, and let it read this node''s pods.'
           WHEN 'stopped by a signal' THEN 'Continue the job, or end it.'
           ELSE advice END ELSE advice END AS advice
FROM findings JOIN (SELECT cause, meaning, advice FROM causes) USING (cause)
LEFT JOIN chains
  ON (chains.cause, chains.resource, chains.workload) IS NOT DISTINCT FROM (findings.cause, findings.resource, findings.workload)
ORDER BY findings.cause <> 'gpu_fault', is_own IS NOT TRUE, round(gpu_seconds, 6) DESC, findings.cause, findings.resource, findings.workload
LIMIT 3
