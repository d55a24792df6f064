//! The accuracy benchmark: real programs log what they do, and whyidle must say the same.
//!
//! It knows the product only through its command line. `docs/accuracy.md` gives the method.
#![cfg(target_os = "linux")]

mod catalog;
mod mix;
mod outside;
pub mod phases;
mod process;
mod product;
pub mod report;
mod run;
mod scenario;
mod score;
mod truth;

pub use catalog::scenarios;
pub use product::{Mode, Product};
pub use run::Harness;
pub use scenario::Scenario;
pub use score::Outcome;
