//! Turns evidence into the ledger. The rules are the `.sql` files in `sql/`; this crate only opens
//! DuckDB on the evidence, runs them in order, and returns Arrow.

mod error;
mod evidence;
mod prices;
mod report;
mod rules;
mod session;
mod treatment;

pub use error::Error;
pub use prices::{PriceList, parse_price};
pub use report::{CauseTotal, Finding, GpuTotal, Report, Totals};
pub use session::{Answer, Request, Session};
pub use treatment::Treatment;
