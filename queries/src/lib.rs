//! Turns evidence into the ledger. The rules are the `.sql` files in `sql/`; this crate only opens
//! DuckDB on the evidence, runs them in order, and returns Arrow.

mod accounting;
pub mod advice;
mod bill;
mod books;
pub mod chargeback;
pub mod cold_starts;
pub mod compaction;
mod connection;
pub mod diff;
mod error;
mod evidence;
pub mod explain;
pub mod export;
pub mod info;
pub mod job;
pub mod marks;
mod memory;
pub mod meters;
pub mod overview;
mod parallelism;
mod prices;
mod pricing;
pub mod pull;
mod report;
mod rules;
mod runs;
mod session;
mod sheet;
mod stalls;
mod stretch;
mod teams;
pub mod tokens;
pub mod top;
mod treatment;

pub use accounting::{Accounting, Basis};
pub use bill::{Bill, BillCost};
pub use books::{Need, Sources};
pub use error::Error;
pub use prices::{PriceList, parse_price};
pub use report::{CauseTotal, Finding, GpuTotal, Report, Totals};
pub use rules::RULE_VERSION;
pub use runs::RunName;
pub use session::{Answer, Request, Session};
pub use teams::TeamList;
pub use treatment::Treatment;
