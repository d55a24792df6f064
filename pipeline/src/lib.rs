//! Evidence on its way to disk: typed rows become Arrow batches, the batches are synced to a
//! spool, and each full spool segment becomes immutable Parquet objects, in a folder or a bucket.
//!
//! This crate holds the stored format. It judges nothing and runs no SQL.

mod batch;
mod bucket;
mod catalog;
mod checksum;
mod data;
mod direct;
mod encode;
mod error;
mod folders;
mod host_day;
mod layout;
mod schema;
mod spool;
mod store;
pub mod tables;
mod time;
mod uploader;
mod writer;

pub use batch::Evidence;
pub use catalog::{
    Caching, Catalog, Depth, Entry, Filter, Holdings, Object, Progress, Shelf, Stock, Stored, Tail,
};
pub use checksum::fill_in as renew_checksum;
pub use data::Data;
pub use direct::DirectWriter;
pub use encode::{to_noted_parquet, to_parquet};
pub use error::Error;
pub use host_day::{HostDay, Part};
pub use layout::Origin;
pub use schema::{ColumnInfo, Row, Table};
pub use spool::{Spool, Spooling};
pub use store::check_writable;
pub use time::Timestamp;
pub use uploader::{Round, Uploader};
pub use writer::Writer;
