-- One row per recording, GPU and priced stretch of the time asked for: the price of the whole card.
CREATE VIEW rules.rates AS
SELECT recording_id, gpu_uuid, start_us, end_us, price_per_hour, getvariable('whyidle_currency')::VARCHAR AS currency
FROM rules.price_pieces
WHERE price_per_hour IS NOT NULL;
