-- One row per run, device and second for which a model server on it was scraped: what its gauges say.
--
-- It has no recording, since one can scrape a server that another traces.
CREATE OR REPLACE TABLE rules.queues AS
SELECT gpus.run, device, second, 'port ' || min(port) AS metrics_port,
       bool_and(is_unready) AS is_unready, bool_or(is_active) AS is_active, bool_or(is_stuck) AS is_stuck,
       bool_or(has_served) AS has_served,
       -- Requests that stay queued, with none ever served, may be waiting for a model that is still to come.
       bool_or(is_stuck AND NOT has_served AND NOT is_running) AS may_be_loading,
       NOT bool_or(is_trainer OR is_unprompted OR is_loading) AS tells_demand,
       max(open_share) AS open_share, max(waiting_share) AS waiting_share
FROM (
    -- The seconds whose middles it covers.
    SELECT *, unnest(range(
        (greatest(start_us, rules.hour_start_us()) + 499999) // 1000000, (least(end_us, rules.hour_end_us()) + 499999) // 1000000
    )) AS second
    FROM rules.readings
    WHERE start_us < rules.hour_end_us() AND end_us > rules.hour_start_us()
)
JOIN (SELECT recording_id, server, device, run FROM rules.server_gpus) AS gpus USING (recording_id, server)
JOIN (SELECT recording_id, server, port FROM rules.model_servers) USING (recording_id, server)
GROUP BY ALL;
