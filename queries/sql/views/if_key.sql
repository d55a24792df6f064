-- A column, or NULL unless a key of the statement begins with `key`. That is settled before any row is read.
CREATE MACRO rules.if_key(key, value) AS if(contains(',' || getvariable('whyidle_by'), ',' || key), value, NULL);
