-- One row per recording, device, owner that has marks, and time in which the names that hold stay the same.
-- `marks` has them in the order in which they began. An owner's rows cover all its time, marked or not.
--
-- A recorded command, whose run has its recording's id, also names the time in which its GPUs are nobody's.
-- Overlapping marks of one name count as one, so a thousand concurrent requests cost no more than one.
-- Past 32 names at once, the rest count as one too, which bounds the rows for each piece.
CREATE VIEW rules.mark_pieces AS
WITH owned AS (
    SELECT recording_id, gpu_uuid, coalesce(mig_uuid, gpu_uuid) AS device, if(cause = 'unallocated', recording_id, blocks.run) AS run,
           min(second) AS first, max(second) AS last
    FROM rules.blocks
    WHERE source <> 'import'
    GROUP BY ALL
    HAVING count(blocks.run) > 0
), lanes AS MATERIALIZED (
    -- A run's first and last seconds are its own only in part.
    SELECT row_number() OVER () AS lane, recording_id, cluster, host, device, run,
           greatest(wanted.start_us, first * 1000000, if(born_us // 1000000 = first, born_us, NULL)) AS from_us,
           least(wanted.end_us, (last + 1) * 1000000, if(gone_us // 1000000 = last, gone_us, NULL)) AS to_us
    FROM owned
    JOIN rules.wanted USING (recording_id, gpu_uuid)
    JOIN (SELECT recording_id, gpu_uuid, cluster, host FROM rules.coverage) USING (recording_id, gpu_uuid)
    LEFT JOIN (SELECT recording_id, run, epoch_us(started_at) AS born_us, epoch_us(ended_at) AS gone_us FROM rules.runs)
        USING (recording_id, run)
), heard AS (
    SELECT DISTINCT lane, from_us, to_us, reach.recording_id, reach.run, coalesce(process, 0) AS sender
    FROM lanes JOIN rules.mark_reach AS reach
      ON reach.cluster = lanes.cluster AND reach.host = lanes.host AND reach.owner = lanes.run
    WHERE coalesce(reach.device, lanes.device) = lanes.device
), spans AS (
    SELECT lane, from_us, to_us, name, start_us, end_us, max(end_us) OVER (
        PARTITION BY lane, name ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS covered_us
    FROM heard JOIN (SELECT *, coalesce(process, 0) AS sender FROM rules.marks) USING (recording_id, run, sender)
    WHERE end_us > start_us
), stretches AS (
    SELECT row_number() OVER () AS stretch, lane, from_us, to_us, name, min(start_us) AS began_us, max(end_us) AS ended_us
    FROM (SELECT *, count(if(start_us >= covered_us, 1, NULL)) OVER (PARTITION BY lane, name ORDER BY start_us) AS nth FROM spans)
    GROUP BY lane, from_us, to_us, name, nth
    HAVING greatest(began_us, from_us) < least(ended_us, to_us)
), edges AS MATERIALIZED (
    SELECT *, dense_rank() OVER (PARTITION BY lane ORDER BY at_us) AS cut,
           sum(step) OVER in_order AS depth, row_number() OVER in_order AS position
    FROM (
        SELECT *, unnest([greatest(began_us, from_us), least(ended_us, to_us)]) AS at_us, unnest([1, -1]) AS step FROM stretches
        UNION ALL BY NAME
        SELECT DISTINCT lane, unnest([from_us, to_us]) AS at_us, 0 AS step FROM heard WHERE from_us < to_us
    )
    WINDOW in_order AS (PARTITION BY lane ORDER BY at_us, step, began_us, ended_us DESC, name ROWS UNBOUNDED PRECEDING)
), placed AS MATERIALIZED (
    SELECT stretch, lane, name, min(position) AS position, min(cut) AS first_cut, max(cut) AS last_cut,
           max(depth) FILTER (step = 1) > 32 AS is_surplus
    FROM edges
    WHERE step <> 0
    GROUP BY ALL
), cuts AS (
    SELECT lane, cut, at_us AS start_us, lead(at_us) OVER in_order AS end_us,
           sum(sum(if(is_surplus, step, 0))) OVER in_order > 0 AS has_surplus
    FROM edges LEFT JOIN (SELECT stretch, is_surplus FROM placed) USING (stretch)
    GROUP BY lane, cut, at_us
    WINDOW in_order AS (PARTITION BY lane ORDER BY cut)
), named AS (
    SELECT lane, cut, list(name ORDER BY position) AS names
    FROM (SELECT lane, name, position, unnest(range(first_cut, last_cut)) AS cut FROM placed WHERE NOT is_surplus)
    GROUP BY ALL
)
SELECT recording_id, device, run, start_us, end_us, coalesce(names, []) || if(has_surplus, ['(others)'], []) AS marks
FROM cuts JOIN lanes USING (lane) LEFT JOIN named USING (lane, cut)
WHERE end_us IS NOT NULL;
