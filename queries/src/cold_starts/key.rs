//! What starts can be grouped by.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::chargeback;
use crate::sheet::letters;

/// The first three are the default.
const COLUMNS: [&str; 13] = [
    "model",
    "instance_type",
    "storage_kind",
    "gpu_model",
    "gpus",
    "mount",
    "team",
    "namespace",
    "workload",
    "run",
    "cluster",
    "host",
    "day",
];

/// A column of the view `cold_starts`, `day`, or `label:KEY`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key(String);

impl Key {
    pub(super) fn defaults() -> Vec<Self> {
        COLUMNS[..3].iter().map(|&column| Self(column.into())).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = if text.contains(':') {
            text.parse::<chargeback::Key>().ok().map(|label| label.to_string())
        } else {
            COLUMNS.iter().find(|column| letters(column) == letters(text)).map(|&it| it.into())
        };
        key.map(Self).ok_or_else(|| format!("give {} or label:KEY", COLUMNS.join(", ")))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
