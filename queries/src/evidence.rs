//! Shows each evidence table to DuckDB as the view `evidence.<table>`.

use duckdb::{Connection, params};
use whyidle_pipeline::{Catalog, Table, tables};

use crate::Error;

pub fn attach(connection: &Connection, catalog: &Catalog) -> Result<(), Error> {
    attach_tables(connection, catalog, |_| true)
}

pub fn attach_tables(
    connection: &Connection,
    catalog: &Catalog,
    is_needed: fn(&Table) -> bool,
) -> Result<(), Error> {
    let mut files = connection.appender_to_db("files", "rules")?;
    for (table, path) in catalog.files() {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        files.append_row(params![table.name, literal_pattern(&path.to_string_lossy())])?;
    }
    files.flush()?;
    for table in tables::ALL.iter().filter(|table| is_needed(table)) {
        let has_files = catalog.files().any(|(found, _)| found.name == table.name);
        connection.execute_batch(&definition(table, has_files))?;
    }
    Ok(())
}

/// Lists another catalog's `recordings` in `rules.files`, as the table `around`. False if it has none.
pub fn list_recordings_around(connection: &Connection, catalog: &Catalog) -> Result<bool, Error> {
    let mut has_files = false;
    for (_, path) in catalog.files().filter(|(table, _)| table.name == "recordings") {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let pattern = literal_pattern(&path.to_string_lossy());
        connection.execute("INSERT INTO rules.files VALUES ('around', ?)", [pattern])?;
        has_files = true;
    }
    Ok(has_files)
}

/// DuckDB reads a file name as a glob.
pub fn literal_pattern(path: &str) -> String {
    let escape = |c: char| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() };
    path.chars().map(escape).collect()
}

/// The only SQL that is put together here, and only from the declared schema. The empty first half
/// supplies the columns that older files lack.
fn definition(table: &Table, has_files: bool) -> String {
    let name = table.name;
    let list = |entry: fn(&whyidle_pipeline::ColumnInfo) -> String| {
        table.columns.iter().map(entry).collect::<Vec<_>>().join(", ")
    };
    let names = list(|column| format!("\"{}\"", column.name));
    let empty = list(|column| format!("NULL::{} AS \"{}\"", column.sql_type, column.name));
    let stored = format!(
        "UNION ALL BY NAME FROM read_parquet(
             getvariable('whyidle_{name}'), union_by_name = true, hive_partitioning = false)"
    );
    let stored = if has_files { stored.as_str() } else { "" };
    let comment = table.doc.replace('\'', "''");
    format!(
        "SET VARIABLE whyidle_{name} = (SELECT list(pattern) FROM rules.files WHERE table_name = '{name}');
         CREATE VIEW evidence.{name} AS SELECT {names} FROM (SELECT {empty} WHERE false {stored});
         COMMENT ON VIEW evidence.{name} IS '{comment}';"
    )
}
