//! Works through a long range a stretch at a time. Each statement opens every file of its tables, so without this
//! the time would be quadratic.

use std::ops::Range;

use crate::connection::Connection;
use crate::rules::{self, scripts};
use crate::{Error, evidence};

/// With more, each stretch reads only its own files.
const FEW_STRETCHES: usize = 2;

/// Does `work` for each item, while `tables` need show only the files that reach into its microseconds.
pub fn for_each<T>(
    connection: &Connection,
    tables: &[&'static str],
    items: &[T],
    reach_us: impl Fn(&T) -> Range<i64>,
    work: impl Fn(&T) -> Result<(), Error>,
) -> Result<(), Error> {
    if items.len() <= FEW_STRETCHES {
        return items.iter().try_for_each(work);
    }
    tables.iter().try_for_each(|table| date_files(connection, table))?;
    let set = |statement: &dyn Fn(&str) -> String| -> Result<(), Error> {
        Ok(connection.execute_batch(&String::from_iter(tables.iter().map(|it| statement(it))))?)
    };
    let outcome = items.iter().try_for_each(|item| {
        set(&|table| files_within(table, reach_us(item)))?;
        work(item)
    });
    outcome.and(set(&evidence::every_file))
}

fn date_files(connection: &Connection, table: &str) -> Result<(), Error> {
    connection.execute("SET VARIABLE whyidle_table = ?", [table])?;
    let sql = "SELECT EXISTS (FROM rules.files ANTI JOIN rules.file_times USING (table_name) WHERE table_name = ?)";
    if connection.query_row(sql, [table], |row| row.get(0))? {
        rules::run(connection, &scripts!("whole": "file_times"))?;
    }
    Ok(())
}

/// A table needs at least one.
fn files_within(table: &str, Range { start, end }: Range<i64>) -> String {
    format!(
        "SET VARIABLE whyidle_{table} = (
             SELECT coalesce(list(pattern ORDER BY pattern), getvariable('whyidle_{table}')[:1]) FROM rules.file_times
             WHERE table_name = '{table}' AND start_us < {end} AND end_us >= {start}
         );"
    )
}
