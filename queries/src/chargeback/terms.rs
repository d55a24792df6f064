//! The choices that shape a statement.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

const OWNER_KEYS: [&str; 5] = ["team", "namespace", "workload", "run", "user"];
const PLACE_KEYS: [&str; 3] = ["cluster", "host", "gpu_model"];

/// What to group by: a column of the ledger, or `label:KEY`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Key(String);

impl Key {
    pub fn team() -> Self {
        Self("team".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without `label:`.
    pub fn noun(&self) -> &str {
        self.0.strip_prefix("label:").unwrap_or(&self.0)
    }

    /// Whether it describes the GPU and not its holder, so that time without an owner has it too.
    pub fn is_place(&self) -> bool {
        PLACE_KEYS.contains(&self.as_str())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, known) = (text.trim(), [&OWNER_KEYS[..], &PLACE_KEYS].concat());
        let column = text.to_lowercase().replace('-', "_");
        match text.split_once(':') {
            None if known.contains(&column.as_str()) => Ok(Self(column)),
            Some((prefix, label))
                if prefix.eq_ignore_ascii_case("label")
                    && !label.is_empty()
                    && !label.contains(|c: char| c == ',' || c.is_control()) =>
            {
                Ok(Self(format!("label:{label}")))
            }
            _ => Err(format!("give {} or label:KEY", known.join(", "))),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Who pays for GPUs that nobody held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Nobody: they have a line of their own.
    #[default]
    Separate,
    /// Each owner, by its own cost.
    Proportional,
    /// Each owner, in equal parts.
    Even,
}

impl Policy {
    pub const ALL: &[Self] = &[Self::Separate, Self::Proportional, Self::Even];

    pub fn name(self) -> &'static str {
        match self {
            Self::Separate => "separate",
            Self::Proportional => "proportional",
            Self::Even => "even",
        }
    }
}

impl FromStr for Policy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().find(|policy| text.eq_ignore_ascii_case(policy.name()));
        found.copied().ok_or("give separate, proportional or even")
    }
}

/// Start from the default, and set its fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Terms {
    pub unallocated: Policy,
    /// Up to 8. If absent, 2, or more for a total that cents cannot show.
    pub decimals: Option<u8>,
}
