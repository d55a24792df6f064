-- A path from the feeder to its cause, in words.
CREATE MACRO rules.chain(path, cause, resource, operation) AS
    'feeder ' || array_to_string(path, ' <- ') || ' <- ' || CASE cause
        WHEN 'storage' THEN CASE operation WHEN 'fault' THEN 'page fault' WHEN 'lookup' THEN 'look-up'
                                           ELSE coalesce(nullif(operation, 'event_loop'), 'file I/O') END || coalesce(' on ' || resource, '')
        WHEN 'network' THEN 'call' || coalesce(' to ' || resource, '')
        WHEN 'peer_wait' THEN 'another rank' || coalesce(', ' || resource, '')
        WHEN 'no_demand' THEN 'nothing to do' || coalesce(' from ' || resource, '')
        WHEN 'batching' THEN 'requests held for a batch'
        WHEN 'cpu' THEN 'computing'
        WHEN 'gil' THEN 'the GIL' || coalesce(', held by ' || resource, '')
        WHEN 'cpu_contention' THEN 'no free core'
        WHEN 'cpu_throttled' THEN 'CPU quota' || coalesce(' of ' || resource, '')
        WHEN 'memory_pressure' THEN 'memory reclaim'
        WHEN 'vram_alloc' THEN 'allocating device memory'
        WHEN 'driver' THEN 'driver call'
        WHEN 'sleep' THEN 'timer'
        WHEN 'polling' THEN 'polling loop'
        ELSE coalesce(resource, cause) END;
