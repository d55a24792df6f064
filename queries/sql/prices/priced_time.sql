-- `price_pieces` with what is known of the machine, and hours that count once where recordings overlap.
CREATE OR REPLACE VIEW rules.priced_time AS
SELECT gpu_model, instance_type, rules.capacity(capacity_type) AS capacity_type, region, cluster, host,
       price_per_hour, price_source, line,
       greatest(pieces.end_us - greatest(pieces.start_us, max(pieces.end_us) OVER earlier), 0) / 3600e6 AS gpu_hours
FROM rules.price_pieces AS pieces JOIN rules.machines USING (recording_id)
WINDOW earlier AS (
    PARTITION BY gpu_uuid, hour ORDER BY pieces.start_us, recording_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
)
QUALIFY gpu_hours > 0;
