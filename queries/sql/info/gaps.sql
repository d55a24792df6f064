-- One row per host and time without evidence: between its recordings, or inside one.
WITH gaps AS (
    SELECT cluster, host, host_covered_us AS start_us, start_us AS end_us, 'not_recorded' AS kind, 'between recordings' AS reason
    FROM rules.covered
    WHERE host_covered_us < start_us
    UNION
    SELECT cluster, host, greatest(gaps.start_us, asked.start_us), least(gaps.end_us, asked.end_us), 'unobserved', reason
    FROM rules.gaps JOIN (
        SELECT recording_id, cluster, host, min(start_us) AS start_us, max(end_us) AS end_us FROM rules.covered GROUP BY ALL
    ) AS asked USING (recording_id)
    WHERE gaps.start_us < asked.end_us AND gaps.end_us > asked.start_us
), joined AS (
    -- Midnight cuts a gap in two.
    SELECT cluster, host, kind, reason, min(start_us) AS start_us, max(end_us) AS end_us
    FROM (
        SELECT *, count(if(start_us > covered_us, 1, NULL)) OVER (PARTITION BY cluster, host, reason ORDER BY start_us) AS number
        FROM (
            SELECT *, max(end_us) OVER (
                PARTITION BY cluster, host, reason ORDER BY start_us ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS covered_us
            FROM gaps
        )
    )
    GROUP BY cluster, host, kind, reason, number
)
SELECT *, (end_us - start_us) / 1e6 AS seconds FROM joined ORDER BY seconds DESC, start_us, cluster, host
