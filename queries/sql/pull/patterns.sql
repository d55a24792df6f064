-- One row per pattern of the price file or the teams file, and what stands for it in the folder. Unless that is
-- redacted, it is the pattern itself. Else there is one for each name that it fits.
--
-- The narrowest pattern wins, and that is the longest. So where several with a `*` fit one name, each becomes an end of
-- its pseudonym, and those keep the order of their lengths. Twelve characters tell one pseudonym from all others.
CREATE OR REPLACE TABLE pull.patterns AS
WITH written AS MATERIALIZED (
    SELECT DISTINCT * FROM (
        SELECT unnest(['instance', 'host', 'cluster']) AS kind, unnest([instance_id, host, cluster]) AS pattern FROM rules.price_list
        UNION ALL
        SELECT unnest(['name', 'name', 'name', 'name', 'name', 'host', 'cluster']),
               unnest([workload, user_name, account, namespace, label_value, host, cluster])
        FROM rules.team_list
    )
    WHERE pattern IS NOT NULL
), fitted AS (
    SELECT kind, pattern, pseudonym,
           dense_rank() OVER (PARTITION BY kind, pseudonym ORDER BY rules.narrowness(pattern)) AS place
    FROM written JOIN pull.pseudonyms USING (kind)
    WHERE rules.fits(name, pattern) OR (kind = 'instance' AND rules.fits(rules.id_tail(name), pattern))
)
SELECT DISTINCT kind, pattern,
       CASE WHEN pattern = '*' THEN pattern WHEN contains(pattern, '*') THEN '*' || right(pseudonym, 11 + place) ELSE pseudonym END AS stand_in
FROM fitted
UNION ALL
SELECT kind, pattern, pattern FROM written WHERE NOT EXISTS (FROM pull.pseudonyms);

-- An empty cell stays empty. A row that selects no name of the evidence is left out.
CREATE OR REPLACE MACRO pull.stand_ins(of_kind, cell) AS TABLE
    SELECT stand_in FROM pull.patterns WHERE kind = of_kind AND pattern = cell
    UNION ALL
    SELECT NULL WHERE cell IS NULL;
