//! The one kind of time that is stored.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

const DAY_US: i64 = 86_400_000_000;

/// UTC microseconds since 1970. Spark cannot read nanoseconds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as i64))
    }

    /// The midnight that began its UTC day.
    pub fn day_start(self) -> Self {
        Self(self.0 - self.0.rem_euclid(DAY_US))
    }

    pub fn next_day_start(self) -> Self {
        Self(self.day_start().0 + DAY_US)
    }

    pub fn to_jiff(self) -> jiff::Timestamp {
        let nearest = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(nearest)
    }

    pub(crate) fn date(self) -> Date {
        Offset::UTC.to_datetime(self.to_jiff()).date()
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}
