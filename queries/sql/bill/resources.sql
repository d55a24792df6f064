-- One row per resource of the bill that may be a recorded instance. One id must be the other, or its
-- last parts; an AWS id is unique by its last part alone. Google's bill has a number there, and the name beside it.
CREATE OR REPLACE TABLE rules.bill_resources AS
WITH names AS (
    SELECT DISTINCT lower(resource_id) AS resource,
           trim(lower(unnest([resource_id, if(is_instance AND contains(resource_id, 'projects/'), resource_name, NULL)])), '/') AS name
    FROM rules.bill_rows
    -- A boot disk is often named as its instance is.
    WHERE NOT regexp_matches(lower(resource_id), '[/:](disks|volume|snapshots?|images?|addresses|networkinterfaces|publicipaddresses|extensions)/[^/]+$')
), pairs AS (
    SELECT resource, instance, bool_or(trim(resource, '/') = id) AS is_exact
    FROM names JOIN (SELECT DISTINCT instance, trim(instance, '/') AS id FROM rules.sightings)
      ON rules.id_tail(name) = rules.id_tail(id)
    WHERE ends_with('/' || replace(name, ':', '/'), '/' || replace(id, ':', '/'))
       OR ends_with('/' || replace(id, ':', '/'), '/' || replace(name, ':', '/'))
       OR (starts_with(id, 'aws://') AND starts_with(name, 'arn:'))
    GROUP BY resource, instance
    QUALIFY is_exact = max(is_exact) OVER (PARTITION BY resource)
)
SELECT resource, instance,
       count(*) OVER (PARTITION BY resource) > 1
           OR (NOT is_exact AND count(*) FILTER (NOT is_exact) OVER (PARTITION BY instance) > 1) AS is_ambiguous
FROM pairs;
