//! Evidence on its way to disk: typed rows become Arrow batches, the batches are synced to a
//! spool, and each full spool segment becomes immutable Parquet objects.
//!
//! This crate holds the stored format. It judges nothing and runs no SQL.

mod batch;
mod catalog;
mod encode;
mod error;
mod folders;
mod layout;
mod schema;
mod spool;
pub mod tables;
mod time;
mod writer;

pub use batch::Evidence;
pub use catalog::{Catalog, Filter};
pub use error::Error;
pub use layout::{Data, Origin};
pub use schema::{ColumnInfo, Row, Table};
pub use time::Timestamp;
pub use writer::Writer;
