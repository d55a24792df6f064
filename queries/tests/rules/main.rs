//! The rules on small, made-up evidence, through the real spool, Parquet and DuckDB.

mod conservation;
mod owners;
mod scene;
mod wakers;
