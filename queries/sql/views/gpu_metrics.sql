-- One row per poll of a GPU, in everyday units. An import gives way to an agent's recording, and a poll that several
-- imports have counts once.
CREATE VIEW gpu_metrics AS
WITH repeated AS (
    SELECT rival, ts
    FROM evidence.gpu_states JOIN rules.contested USING (recording_id, gpu_uuid)
    QUALIFY rival < max(rival) OVER (PARTITION BY gpu_uuid, ts)
), hidden AS (
    SELECT wanted.recording_id AS import_id, gpu_uuid AS card, outranked.start_us AS from_us, outranked.end_us AS to_us
    FROM rules.wanted SEMI JOIN rules.imports USING (recording_id) JOIN rules.outranked USING (gpu_uuid)
)
SELECT ts, cluster, host, gpu_uuid, gpu_model, memory_used_bytes,
       power_mw / 1000 AS power_watts,
       energy_mj / 1000 AS energy_joules,
       temperature_c, sm_clock_mhz, memory_clock_mhz, clock_event_reasons, holder_count, recording_id
FROM evidence.gpu_states
JOIN rules.wanted USING (recording_id, gpu_uuid)
JOIN rules.coverage USING (recording_id, gpu_uuid)
ANTI JOIN (FROM repeated JOIN rules.contested USING (rival)) USING (recording_id, gpu_uuid, ts)
ANTI JOIN hidden ON import_id = recording_id AND card = gpu_uuid AND epoch_us(ts) >= from_us AND epoch_us(ts) < to_us
CROSS JOIN rules.scope
WHERE epoch_us(ts) >= coalesce(since_us, 0) AND (until_us IS NULL OR epoch_us(ts) < until_us);

COMMENT ON VIEW gpu_metrics IS 'Memory, power, energy, temperature and clocks of each GPU, about once a second.';
