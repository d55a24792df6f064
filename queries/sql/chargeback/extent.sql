-- One row: the time that was asked for, and the part of it that evidence and the bill reach.
SELECT coalesce(since_us, least(first_us, billed_from_us)) AS start_us,
       coalesce(until_us, greatest(cutoff_us, billed_to_us)) AS end_us,
       first_us, cutoff_us,
       EXISTS (
           FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid) WHERE gpu_model ILIKE '%simulated%'
       ) AS is_simulated
FROM rules.scope,
     (SELECT min(start_us) AS first_us, max(end_us) AS cutoff_us FROM rules.wanted),
     (SELECT min(start_us) AS billed_from_us, max(end_us) AS billed_to_us FROM rules.extra_charges)
