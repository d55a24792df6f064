-- The workloads and resources that the timeline can name: those with the most time, numbered from 1.
CREATE OR REPLACE TABLE overview.names AS
SELECT name, row_number() OVER (ORDER BY round(sum(gpu_seconds), 3) DESC, name) AS id, count(*) OVER () AS total
FROM (SELECT unnest([workload, if(state = 'busy', NULL, resource)]) AS name, gpu_seconds FROM overview.sums SEMI JOIN overview.lanes USING (gpu_uuid))
WHERE name IS NOT NULL
GROUP BY name
QUALIFY id <= getvariable('whyidle_names');

CREATE OR REPLACE MACRO overview.bucket_of(us) AS (us // 1000000 + getvariable('whyidle_offset')) // getvariable('whyidle_step');
CREATE OR REPLACE MACRO overview.start_us_of(bucket) AS (bucket * getvariable('whyidle_step') - getvariable('whyidle_offset')) * 1000000;
