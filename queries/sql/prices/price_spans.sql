-- One row per recording, GPU and stretch of the time asked for in which its price stays the same: that
-- price and its source, or NULLs. Prices change on whole seconds. A bill's rates are by the hour, so with
-- one no span crosses an hour.
CREATE TABLE rules.price_spans AS
WITH edges AS (
    SELECT recording_id, unnest([from_us, to_us]) AS cut_us FROM rules.price_matches
    UNION
    SELECT recording_id, unnest([billed.start_us, billed.end_us])
    FROM rules.instance_rates AS billed JOIN rules.machines USING (instance)
    WHERE billed.start_us % 3600000000 <> 0 OR billed.end_us % 3600000000 <> 0
), cuts AS (
    SELECT recording_id, gpu_uuid, unnest([start_us, end_us]) AS cut_us FROM rules.wanted
    UNION
    SELECT recording_id, gpu_uuid, greatest(start_us, unnest(rules.hours_of(start_us, end_us)) * 3600000000) FROM rules.wanted
    WHERE getvariable('whyidle_has_bill')
    UNION
    SELECT recording_id, gpu_uuid, cut_us
    FROM rules.wanted JOIN edges USING (recording_id)
    WHERE cut_us > start_us AND cut_us < end_us
), pieces AS MATERIALIZED (
    SELECT recording_id, gpu_uuid, cut_us AS start_us, cut_us // 3600000000 AS hour,
           lead(cut_us) OVER (PARTITION BY recording_id, gpu_uuid ORDER BY cut_us) AS end_us,
           gpu_model, recorded_price
    FROM cuts JOIN (SELECT recording_id, gpu_uuid, gpu_model, recorded_price FROM rules.coverage) USING (recording_id, gpu_uuid)
    QUALIFY end_us IS NOT NULL
), terms AS MATERIALIZED (
    -- The file's rows are weighed once for each time between their dates, however many pieces that has.
    SELECT recording_id, gpu_model, cut_us AS term_us,
           lead(cut_us, 1, rules.end_us(NULL::TIMESTAMPTZ)) OVER (PARTITION BY recording_id, gpu_model ORDER BY cut_us) AS term_end_us
    FROM (SELECT DISTINCT recording_id, gpu_model, unnest([coalesce(from_us, 0), to_us]) AS cut_us FROM rules.price_matches)
    WHERE cut_us IS NOT NULL
), offers AS MATERIALIZED (
    -- Rows that name the machine, and then those with the most conditions, shut out all others.
    SELECT terms.*, kind, bool_or(is_assumed) AS is_assumed,
           min((price_per_hour, line)) FILTER (price_per_hour IS NOT NULL) AS cheapest,
           max((price_per_hour, line)) FILTER (price_per_hour IS NOT NULL) AS dearest
    FROM terms JOIN rules.price_matches AS matches
      ON matches.recording_id = terms.recording_id AND matches.gpu_model IS NOT DISTINCT FROM terms.gpu_model
     AND coalesce(from_us <= term_us, true) AND coalesce(to_us > term_us, true)
    GROUP BY terms.recording_id, terms.gpu_model, term_us, term_end_us, place, kind, detail
    QUALIFY place = max(place) OVER (PARTITION BY terms.recording_id, terms.gpu_model, term_us)
        AND detail = max(detail) OVER (PARTITION BY terms.recording_id, terms.gpu_model, term_us, place, kind)
), listed AS (
    -- A row loses to one that is narrower in some way and wider in none.
    SELECT recording_id, gpu_model, term_us, term_end_us, min(cheapest)[1] AS list_price, min(cheapest)[2] AS line,
           bool_or(is_assumed) AS is_assumed,
           if(max(dearest)[1] > list_price * (1 + 1e-12), max(dearest)[2], NULL) AS tied_line
    FROM offers ANTI JOIN offers AS other
      ON other.recording_id = offers.recording_id AND other.gpu_model IS NOT DISTINCT FROM offers.gpu_model
     AND other.term_us = offers.term_us
     AND other.kind <> offers.kind AND other.kind[1] >= offers.kind[1] AND other.kind[2] >= offers.kind[2]
     AND other.kind[3] >= offers.kind[3] AND other.kind[4] >= offers.kind[4]
    GROUP BY recording_id, gpu_model, term_us, term_end_us
    -- Between rows that are only assumed to fit, the machine is at fault and not the file.
    HAVING NOT bool_or(is_assumed) OR tied_line IS NULL
), billed AS (
    SELECT recording_id, gpu_uuid, pieces.start_us, fsum(cost_per_hour / gpu_count) AS billed_price
    FROM pieces
    JOIN (SELECT recording_id, instance, gpu_count FROM rules.machines) USING (recording_id)
    JOIN rules.instance_rates AS rates USING (instance, hour)
    WHERE rates.start_us <= pieces.start_us AND rates.end_us > pieces.start_us
    GROUP BY ALL
)
SELECT pieces.recording_id, gpu_uuid, pieces.gpu_model, start_us, end_us,
       -- Beside a bill, a price that was typed when recording would be money that nobody was charged.
       coalesce(billed_price, list_price, if(getvariable('whyidle_has_bill'), NULL, recorded_price)) AS price_per_hour,
       CASE WHEN billed_price IS NOT NULL THEN 'bill' WHEN list_price IS NOT NULL THEN 'list'
            WHEN recorded_price IS NOT NULL AND NOT getvariable('whyidle_has_bill') THEN 'recorded' END AS price_source,
       if(billed_price IS NULL, line, NULL) AS line,
       billed_price IS NULL AND list_price IS NOT NULL AND is_assumed AS is_assumed,
       if(billed_price IS NULL, tied_line, NULL) AS tied_line
FROM pieces
LEFT JOIN billed USING (recording_id, gpu_uuid, start_us)
LEFT JOIN listed
  ON listed.recording_id = pieces.recording_id AND listed.gpu_model IS NOT DISTINCT FROM pieces.gpu_model
 AND term_us <= start_us AND term_end_us > start_us;
