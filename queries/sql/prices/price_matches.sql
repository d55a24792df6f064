-- One row per recording, GPU model and row of the price file that fits both, with how narrowly it selects.
-- A model matches by whole words, so `A10G` matches `NVIDIA A10G` and `A10` does not.
--
-- A file may note a type or region beside each model, and a machine may not have recorded its own. Such a
-- row is assumed to fit, and comes after all that are known to.
CREATE MACRO rules.words(name) AS list_distinct(regexp_extract_all(lower(coalesce(name, '')), '[\pL\pN]+'));

CREATE TABLE rules.price_matches AS
SELECT recording_id, cards.gpu_model, line, from_us, to_us,
       price_per_hour / if(is_per_node, gpu_count, 1) AS price_per_hour,
       NOT (rules.fits(machines.instance_type, list.instance_type) AND rules.fits(machines.region, list.region)
            AND rules.fits(rules.capacity(machines.capacity_type), list.capacity_type)
            AND rules.fits(machines.cluster, list.cluster)) AS is_assumed,
       [(NOT is_assumed)::INTEGER, rules.narrowness(list.instance_id), rules.narrowness(list.host), if(is_assumed, 0, conditions)] AS place,
       if(is_assumed, [model_words, (list.capacity_type IS DISTINCT FROM 'reserved')::INTEGER, 0, 0], [
        -- An instance type says more than any model's name can.
        if(list.instance_type IS NULL, 0, rules.narrowness(list.instance_type) * 1000) + model_words,
        rules.narrowness(list.capacity_type), rules.narrowness(list.region), rules.narrowness(list.cluster)
       ]) AS kind,
       [coalesce(from_us, to_us) IS NOT NULL, len(list.words) > model_words] AS detail
FROM rules.machines
JOIN (SELECT DISTINCT recording_id, gpu_model, rules.words(gpu_model) AS words FROM rules.coverage) AS cards USING (recording_id)
JOIN (
    SELECT *, rules.words(gpu_model) AS words, len(words) - list_contains(words, 'nvidia')::INTEGER AS model_words,
           -- An instance type names a model too.
           list_count([coalesce(gpu_model, instance_type), instance_type, capacity_type, region, cluster]) AS conditions,
           gpu_model IS NOT NULL AND NOT is_per_node AS may_be_notes
    FROM rules.price_list
) AS list
  ON (rules.fits(machines.instance_id, list.instance_id) OR rules.fits(rules.id_tail(machines.instance_id), list.instance_id))
 AND rules.fits(machines.host, list.host)
 AND (rules.fits(machines.cluster, list.cluster) OR (may_be_notes AND machines.cluster = 'default'))
 AND (rules.fits(machines.instance_type, list.instance_type) OR (may_be_notes AND machines.instance_type IS NULL))
 AND (rules.fits(machines.region, list.region) OR (may_be_notes AND machines.region IS NULL))
 AND (rules.fits(rules.capacity(machines.capacity_type), list.capacity_type)
      OR (may_be_notes AND machines.capacity_type IS NULL AND list.capacity_type <> 'spot'))
 AND list_has_all(cards.words, list.words)
 AND coalesce(from_us < end_us, true) AND coalesce(to_us > start_us, true);
