-- One row per GPU model that the price file covers. A name matches by whole words, so `A10G`
-- matches `NVIDIA A10G` and `A10` does not. The longest name wins; a tie between prices is an error.
CREATE MACRO rules.words(name) AS ' ' || trim(regexp_replace(lower(name), '[^\pL\pN]+', ' ', 'g')) || ' ';

CREATE TABLE rules.gpu_prices AS
WITH best AS (
    SELECT models.gpu_model, list.line, list.price_per_hour
    FROM (SELECT DISTINCT gpu_model FROM rules.coverage) AS models
    JOIN rules.price_list AS list
      ON list_has_all(string_split(rules.words(models.gpu_model), ' '), string_split(rules.words(list.gpu_model), ' '))
    QUALIFY rank() OVER (
        PARTITION BY models.gpu_model ORDER BY len(string_split(rules.words(list.gpu_model), ' ')) DESC
    ) = 1
)
SELECT gpu_model,
       min(price_per_hour) AS price_per_hour,
       CASE WHEN min(price_per_hour) < max(price_per_hour)
            THEN string_agg(line, ' and ' ORDER BY line) END AS tied_lines
FROM best
GROUP BY gpu_model;
