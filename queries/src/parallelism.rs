//! How many threads DuckDB gets. On a short recording the rules are hundreds of statements over a few
//! rows each, and handing those between threads costs more than it gains.

use duckdb::Connection;
use whyidle_pipeline::Catalog;

use crate::Error;

const FEW_BYTES: u64 = 1 << 20;
const FEW_GPU_SECONDS: f64 = 3600.0;

pub fn use_every_core(connection: &Connection) -> Result<(), Error> {
    Ok(connection.execute_batch("RESET threads")?)
}

pub fn narrow_for_few_bytes(connection: &Connection, catalog: &Catalog) -> Result<(), Error> {
    let sizes = catalog.files().map(|(_, path)| path.metadata().map_or(0, |file| file.len()));
    if sizes.sum::<u64>() <= FEW_BYTES {
        connection.execute_batch("SET threads = 1")?;
    }
    Ok(())
}

/// Idle GPUs take few bytes, but as many rows of the ledger as busy ones.
pub fn widen_for_much_time(connection: &Connection) -> Result<(), Error> {
    let sql = "SELECT coalesce(sum(end_us - start_us), 0) / 1e6 FROM rules.wanted";
    let seconds: f64 = connection.query_row(sql, [], |row| row.get(0))?;
    if seconds > FEW_GPU_SECONDS { use_every_core(connection) } else { Ok(()) }
}
