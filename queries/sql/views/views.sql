-- One row per view that users can query.
CREATE VIEW views AS
SELECT if(schema_name = 'main', view_name, schema_name || '.' || view_name) AS name,
       any_value(listed.comment) AS description,
       string_agg(column_name, ', ' ORDER BY column_index) AS columns
FROM duckdb_views() AS listed
JOIN (SELECT database_name, schema_name, table_name AS view_name, column_name, column_index FROM duckdb_columns())
    USING (database_name, schema_name, view_name)
WHERE NOT internal AND schema_name IN ('main', 'evidence')
GROUP BY schema_name, view_name
ORDER BY schema_name DESC, view_name <> 'ledger', view_name <> 'timeline', view_name;

COMMENT ON VIEW views IS 'This list.';
