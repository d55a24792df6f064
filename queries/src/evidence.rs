//! Shows each evidence table to DuckDB as the view `evidence.<table>`.

use std::path::Path;

use duckdb::params;
use whyidle_pipeline::{Catalog, Table, tables};

use crate::Error;
use crate::connection::Connection;
use crate::rules::{self, scripts};

pub fn attach(connection: &Connection, catalog: &Catalog) -> Result<(), Error> {
    attach_tables(connection, catalog, |_| true)
}

pub fn attach_tables(
    connection: &Connection,
    catalog: &Catalog,
    is_needed: fn(&Table) -> bool,
) -> Result<(), Error> {
    for table in tables::ALL.iter().filter(|table| is_needed(table)) {
        let own = catalog.files().filter(|(found, _)| found.name == table.name);
        let has_files = list_files(connection, table.name, own.map(|(_, path)| path))?;
        connection.execute_batch(&definition(table, has_files))?;
    }
    Ok(())
}

pub fn every_file(name: &str) -> String {
    format!(
        "SET VARIABLE whyidle_{name} = (SELECT list(pattern) FROM rules.files WHERE table_name = '{name}');"
    )
}

/// Adds another catalog's `recordings` to `rules.recordings_around`. False if it has none.
pub fn add_recordings_around(connection: &Connection, catalog: &Catalog) -> Result<bool, Error> {
    let recordings = catalog.files().filter(|(table, _)| table.name == "recordings");
    let has_files = list_files(connection, "around", recordings.map(|(_, path)| path))?;
    if has_files {
        rules::run(connection, &scripts!("bill": "around"))?;
    }
    Ok(has_files)
}

/// Lists files in `rules.files`, as those of `table`. False if there are none.
pub fn list_files<'a>(
    connection: &Connection,
    table: &str,
    paths: impl Iterator<Item = &'a Path>,
) -> Result<bool, Error> {
    let (mut files, mut has_files) = (connection.appender_to_db("files", "rules")?, false);
    for path in paths {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        files.append_row(params![table, literal_pattern(&path.to_string_lossy())])?;
        has_files = true;
    }
    files.flush()?;
    Ok(has_files)
}

/// DuckDB reads a file name as a glob.
pub fn literal_pattern(path: &str) -> String {
    let escape = |c: char| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() };
    path.chars().map(escape).collect()
}

/// SQL that is put together, and only from the declared schema. The empty first half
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
    let files = if has_files { every_file(name) } else { String::new() };
    format!(
        "{files}
         CREATE VIEW evidence.{name} AS SELECT {names} FROM (SELECT {empty} WHERE false {stored});
         COMMENT ON VIEW evidence.{name} IS '{comment}';"
    )
}
