//! Importing, pulling, explaining and sharing, through the command.

mod bundle;
mod escapes;
mod explain;
mod export;
#[path = "../money/fleet.rs"]
#[allow(dead_code, reason = "the tests of money use the rest")]
mod fleet;
mod html;
mod imported;
mod logs;
mod prometheus;
mod sql;
mod terminal;
mod top;
