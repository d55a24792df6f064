-- One row per poll of a GPU, in everyday units.
CREATE VIEW gpu_metrics AS
SELECT ts, cluster, host, gpu_uuid, gpu_model, memory_used_bytes,
       power_mw / 1000 AS power_watts,
       energy_mj / 1000 AS energy_joules,
       temperature_c, sm_clock_mhz, memory_clock_mhz, clock_event_reasons, holder_count, recording_id
FROM evidence.gpu_states
JOIN rules.wanted USING (recording_id, gpu_uuid)
JOIN rules.coverage USING (recording_id, gpu_uuid)
CROSS JOIN rules.scope
WHERE epoch_us(ts) >= coalesce(since_us, 0) AND (until_us IS NULL OR epoch_us(ts) < until_us);

COMMENT ON VIEW gpu_metrics IS 'Memory, power, energy, temperature and clocks of each GPU, about once a second.';
