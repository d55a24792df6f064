-- One row of a price file for each kind of GPU that has no price. A GPU without a name goes by its host.
SELECT gpu_model, if(gpu_model IS NULL, host, NULL) AS host, instance_type,
       if(capacity_type IN ('spot', 'on-demand', 'reserved'), capacity_type, NULL) AS capacity_type, region,
       printf('%.4f', sum(gpu_hours)) AS unpriced_gpu_hours,
       'gpu' AS per, getvariable('whyidle_currency')::VARCHAR AS currency, NULL::DOUBLE AS price_per_hour
FROM rules.priced_time
WHERE priced_time.price_per_hour IS NULL
GROUP BY 1, 2, 3, 4, 5
ORDER BY ALL
