-- One row: what the selection covers, and the covered times that are nearest to a moment.
SELECT min(start_us) AS start_us, max(end_us) AS end_us, sum(end_us - start_us)::DOUBLE / 1e6 AS gpu_seconds,
       max(least(end_us, at_us)) FILTER (start_us <= at_us) AS earlier_us,
       min(greatest(start_us, at_us)) FILTER (end_us > at_us) AS later_us,
       EXISTS (FROM rules.coverage SEMI JOIN rules.wanted USING (recording_id, gpu_uuid) WHERE gpu_model ILIKE '%simulated%') AS is_simulated,
       NOT EXISTS (FROM rules.recorded) AS is_imported
FROM rules.wanted, (SELECT ?::BIGINT AS at_us)
