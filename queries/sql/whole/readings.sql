-- One row per recording, model server and scrape that found it up or starting: what that says of demand
-- from `start_us` to `end_us`.
--
-- A gauge alone is no demand, since some stay up for ever after requests are cancelled. It counts only
-- where a counter moves within five seconds or the GPU works, and only above a level at which it was stuck.
-- One reading is one glimpse, so shares of time are taken over eleven.
CREATE TABLE rules.readings AS
WITH scrapes AS MATERIALIZED (
    SELECT *, greatest(coalesce(lag(end_us) OVER in_order, end_us - 1000000), end_us - 120000000) AS start_us,
           end_us - start_us AS length_us, coalesce(running, 0) + coalesce(waiting, 0) AS in_hand,
           count_if(is_reset OR is_down) OVER in_order AS life
    FROM (
        SELECT recording_id, server, end_us, bool_and(missing IS NOT NULL) AS is_down, bool_or(is_reset) AS is_reset,
               bool_or(missing = 'loading') AS said_loading, sum(running) AS running, sum(waiting) AS waiting,
               sum(queue_us) AS queue_us, sum(requests) AS requests,
               coalesce(max(greatest(prompt_tokens, output_tokens, requests, queue_us)) > 0, false) AS has_progress
        FROM rules.server_samples ANTI JOIN rules.imports USING (recording_id)
        WHERE coalesce(missing IN ('loading', 'not listening'), true)
        GROUP BY ALL
    )
    WINDOW in_order AS (PARTITION BY recording_id, server ORDER BY end_us)
    -- A port that never answers again may be a wrong one, or that of a server which has left the run.
    QUALIFY said_loading OR end_us <= max(end_us) FILTER (NOT is_down) OVER (PARTITION BY recording_id, server)
), holders AS MATERIALIZED (
    SELECT DISTINCT recording_id, server, gpus.gpu_uuid, device, process, gpus.run = holds.run AS is_own
    FROM rules.server_gpus AS gpus JOIN rules.holds USING (recording_id, device)
    WHERE holds.start_us < gpus.end_us AND holds.end_us > gpus.start_us
), minutes AS (
    -- Servers follow one another on a device, and a sample need be tried only against those of its minute.
    SELECT DISTINCT recording_id, server, unnest(range(start_us // 60000000, end_us // 60000000 + 1)) AS minute FROM scrapes
), signs AS (
    -- On a shared device, only NVML's figures for the server's own processes are its work.
    SELECT recording_id, server, device, epoch_us(end_ts) AS at_us, (at_us - epoch_us(ts)) * busy_percent / 100 AS busy_us
    FROM (SELECT *, epoch_us(end_ts) // 60000000 AS minute FROM rules.samples) JOIN (
        FROM (SELECT recording_id, server, device FROM holders GROUP BY ALL HAVING bool_and(is_own)) JOIN minutes USING (recording_id, server)
    ) USING (recording_id, device, minute)
    WHERE busy_percent > 0
    UNION ALL
    SELECT recording_id, server, device, epoch_us(ts), 10000 * busy_percent
    FROM evidence.gpu_process_samples JOIN (
        FROM holders QUALIFY is_own AND NOT bool_and(is_own) OVER (PARTITION BY recording_id, server, device)
    ) USING (recording_id, gpu_uuid, process)
    WHERE busy_percent > 0
    UNION ALL
    SELECT recording_id, server, device, second * 1000000 + 500000, NULL
    FROM rules.growth JOIN (FROM holders WHERE is_own) USING (recording_id, process)
), work AS (
    SELECT scrapes.recording_id, scrapes.server, end_us, sum(busy_us) / count(DISTINCT device) AS busy_us,
           bool_or(busy_us IS NULL) AS has_grown
    FROM signs ASOF JOIN scrapes
      ON scrapes.recording_id = signs.recording_id AND scrapes.server = signs.server AND at_us <= end_us
    WHERE at_us > start_us
    GROUP BY ALL
), moving AS (
    SELECT *, coalesce(busy_us >= length_us / 50, false) AS has_worked,
           bool_or(has_progress) OVER whole OR min(in_hand) OVER whole < max(in_hand) OVER whole AS is_alive,
           has_progress OR (is_alive AND has_worked AND in_hand > 0) AS is_served,
           in_hand > min(in_hand) OVER whole OR coalesce(waiting > min(waiting) OVER whole, false) AS is_raised
    FROM scrapes LEFT JOIN work USING (recording_id, server, end_us)
    WINDOW whole AS (PARTITION BY recording_id, server, life)
), started AS (
    SELECT *, min(start_us) FILTER (is_served) OVER whole AS served_us, coalesce(end_us > served_us, false) AS has_served,
           coalesce(min(start_us) FILTER (is_served) OVER onward < end_us + 5000000, false) AS is_moving,
           -- Requests that queue before any was ever served are waiting for the model, unless only for the first batch.
           is_raised AND coalesce(
               end_us <= served_us AND served_us - min(end_us) FILTER (is_raised) OVER whole > 750000, running = 0, false
           ) AS is_early
    FROM moving
    WINDOW whole AS (PARTITION BY recording_id, server, life),
           onward AS (whole ORDER BY end_us DESC)
), loaded AS (
    SELECT *, in_hand > 0 AND NOT is_moving AND NOT is_early AS is_stuck,
           is_down OR is_early OR lag(is_early, 1, false) OVER in_order
           OR (lag(is_down, 1, false) OVER in_order AND NOT is_served) OR coalesce(end_us <= max(end_us) FILTER (
               (has_grown OR has_worked) AND end_us < coalesce(served_us, end_us + 1)
           ) OVER whole, false) AS is_loading
    FROM started
    WINDOW whole AS (PARTITION BY recording_id, server, life), in_order AS (whole ORDER BY end_us)
), judged AS (
    SELECT *, bool_or(is_stuck) OVER lately AS was_stuck, is_moving AND NOT is_loading AS is_believed,
           is_believed AND in_hand > if(was_stuck, min(in_hand) OVER lately, 0) AS is_open,
           is_believed AND coalesce(waiting > if(was_stuck, min(waiting) OVER lately, 0), false) AS is_waiting,
           is_believed AND (is_open OR has_progress OR has_worked OR lead(has_progress, 1, false) OVER in_order) AS is_active,
           has_worked AND NOT (is_down OR is_moving OR lag(is_served, 1, false) OVER in_order) AS is_unprompted
    FROM loaded
    WINDOW in_order AS (PARTITION BY recording_id, server, life ORDER BY end_us),
           lately AS (in_order RANGE 30000000 PRECEDING)
), summed AS (
    SELECT *, sum(if(is_active, length_us, 0)) OVER around AS active_us,
           sum(if(is_open, length_us, 0)) OVER around AS open_us,
           sum(if(is_waiting, length_us, 0)) OVER around AS glimpsed_us,
           sum(queue_us) FILTER (is_active) OVER around AS queued_us,
           -- Requests that queue together count in the counter once each: some were waiting for at most
           -- its sum, and at least its mean.
           CASE WHEN coalesce(queued_us, 0) = 0 THEN glimpsed_us
                WHEN coalesce(max(waiting) OVER around, 0) <= 1 THEN queued_us
                ELSE least(queued_us, greatest(glimpsed_us, sum(queue_us / greatest(requests, 1)) FILTER (is_active) OVER around))
           END AS waiting_us,
           coalesce(sum(busy_us) FILTER (is_active AND running IS NULL) OVER around, 0) AS uncounted_us
    FROM judged
    WINDOW around AS (PARTITION BY recording_id, server ORDER BY end_us ROWS BETWEEN 5 PRECEDING AND 5 FOLLOWING)
)
SELECT recording_id, server, start_us,
       -- The last one also speaks for the time until the next would have been.
       if(lead(end_us) OVER (whole ORDER BY end_us) IS NULL, end_us + length_us, end_us) AS end_us,
       is_down OR is_early AS is_unready, is_loading, is_stuck, is_active, is_unprompted, has_served, coalesce(running > 0, false) AS is_running,
       if(is_active, least(greatest(open_us, waiting_us + uncounted_us) / active_us, 1), 0) AS open_share,
       if(is_active, least(waiting_us / active_us, 1), 0) AS waiting_share,
       -- As in `servers`: its GPUs keep working with no request.
       sum(if(is_unprompted, length_us, 0)) OVER whole >= 3000000 AND (
           sum(if(is_active, length_us, 0)) OVER whole < 3000000
           OR 4 * sum(if(is_unprompted AND has_served, length_us, 0)) OVER whole > sum(if(is_active, length_us, 0)) OVER whole
       ) AS is_trainer
FROM summed
WINDOW whole AS (PARTITION BY recording_id, server);
