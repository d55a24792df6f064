//! How shared time is split, and whose it is.

use serde::Serialize;

use crate::{Bill, TeamList};

/// How the busy time of a shared device is split among its owners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// By what each asked for, else by the memory that each held.
    #[default]
    Reserved,
    /// By NVML's figure for each process.
    Used,
}

/// The choices that decide who pays. Start from the default, and set its fields.
#[derive(Default)]
#[non_exhaustive]
pub struct Accounting {
    pub basis: Basis,
    /// It comes before the request's price list.
    pub bill: Option<Bill>,
    pub teams: Option<TeamList>,
    /// The labels that can name a run's team, the first that it has winning. Empty means `team`.
    pub team_labels: Vec<String>,
    /// Opens a selection in which nothing was recorded, which a bill may still charge for.
    pub allow_empty: bool,
}
