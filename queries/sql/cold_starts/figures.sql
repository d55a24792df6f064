-- One row per group and measure that any of its whole starts has.
--
-- A stage that one start went without took it no time. A first token, a speed or a cost that it lacks is unknown.
WITH measured AS (
    SELECT names, unnest([
        {measure: 'allocated', value: allocated_seconds, absent: 0.0},
        {measure: 'process_start', value: process_start_seconds, absent: 0},
        {measure: 'cuda_context', value: cuda_context_seconds, absent: 0},
        {measure: 'model_load', value: model_load_seconds, absent: 0},
        {measure: 'download', value: download_seconds, absent: 0},
        {measure: 'storage', value: storage_seconds, absent: 0},
        {measure: 'vram', value: vram_seconds, absent: 0},
        {measure: 'cpu', value: cpu_seconds, absent: 0},
        {measure: 'first_kernel', value: first_kernel_seconds, absent: 0},
        {measure: 'ready', value: ready_seconds, absent: NULL},
        {measure: 'first_token', value: first_token_seconds, absent: NULL},
        {measure: 'to_first_token', value: to_first_token_seconds, absent: NULL},
        {measure: 'read', value: read_bytes / 1e6, absent: NULL},
        {measure: 'speed', value: read_mb_per_second, absent: NULL},
        {measure: 'cost', value: if(unpriced_seconds > 0, NULL, cost), absent: NULL}
    ], recursive := true)
    FROM rules.chosen_starts
    WHERE is_chosen AND outcome = 'ready'
)
SELECT names, measure, count(known) AS starts,
       quantile_cont(known, 0.5) AS p50, quantile_cont(known, 0.95) AS p95, max(known) AS max
FROM (SELECT *, coalesce(value, absent)::DOUBLE AS known FROM measured)
GROUP BY names, measure
HAVING count(value) > 0
