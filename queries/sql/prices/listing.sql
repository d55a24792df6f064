-- One row per kind of GPU and source of its price. A bill's price is the mean over the hours.
SELECT gpu_model, instance_type, capacity_type, region,
       count(DISTINCT (cluster, host)) AS hosts, sum(gpu_hours) AS gpu_hours,
       if(min(price_per_hour) = max(price_per_hour), min(price_per_hour), weighted_avg(price_per_hour, gpu_hours)) AS price_per_hour,
       if(price_source IS NULL, NULL, getvariable('whyidle_currency')::VARCHAR) AS currency,
       price_source, line
FROM rules.priced_time
GROUP BY gpu_model, instance_type, capacity_type, region, price_source, line, if(price_source = 'bill', NULL, priced_time.price_per_hour)
ORDER BY gpu_model, instance_type, capacity_type, region, price_source, line, price_per_hour
