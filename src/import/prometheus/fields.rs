//! The metrics of dcgm-exporter that are read, and their units.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Util,
    EngineActive,
    MemoryUtil,
    DramActive,
    MemoryUsed,
    MemoryFree,
    MemoryReserved,
    Power,
    Energy,
    Temperature,
    SmClock,
    MemoryClock,
    ClockReasons,
    Xid,
}

pub const NAMES: [(&str, Field); 16] = [
    ("DCGM_FI_DEV_GPU_UTIL", Field::Util),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Field::EngineActive),
    ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", Field::EngineActive),
    ("DCGM_FI_DEV_MEM_COPY_UTIL", Field::MemoryUtil),
    ("DCGM_FI_PROF_DRAM_ACTIVE", Field::DramActive),
    ("DCGM_FI_DEV_FB_USED", Field::MemoryUsed),
    ("DCGM_FI_DEV_FB_FREE", Field::MemoryFree),
    ("DCGM_FI_DEV_FB_RESERVED", Field::MemoryReserved),
    ("DCGM_FI_DEV_POWER_USAGE", Field::Power),
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Field::Energy),
    ("DCGM_FI_DEV_GPU_TEMP", Field::Temperature),
    ("DCGM_FI_DEV_SM_CLOCK", Field::SmClock),
    ("DCGM_FI_DEV_MEM_CLOCK", Field::MemoryClock),
    ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", Field::ClockReasons),
    ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", Field::ClockReasons),
    ("DCGM_FI_DEV_XID_ERRORS", Field::Xid),
];

impl Field {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, field)| *field)
    }

    /// In the unit of its column. `None` for what cannot be, such as DCGM's marks for "no value",
    /// which begin at 2147483632 and at 140737488355328.
    pub fn convert(self, value: f64) -> Option<i64> {
        const MIB: f64 = (1 << 20) as f64;
        let (scale, limit) = match self {
            Self::Util | Self::MemoryUtil => (1.0, 100.5),
            Self::EngineActive | Self::DramActive => (100.0, 1.005),
            Self::MemoryUsed | Self::MemoryFree | Self::MemoryReserved => (MIB, 1e8),
            Self::Power => (1e3, 1e5),
            Self::Energy => (1.0, 1.4e14),
            Self::Temperature => (1.0, 200.0),
            Self::SmClock | Self::MemoryClock | Self::ClockReasons | Self::Xid => (1.0, 1e6),
        };
        (0.0..limit).contains(&value).then(|| (value * scale).round() as i64)
    }
}

/// The one metric that a query or a file's name mentions, as `gpu_util-march.json` does.
pub fn mentioned_in(text: &str) -> Option<&'static str> {
    let text = text.to_uppercase().replace('-', "_");
    let is_mentioned =
        |metric: &&str| metric.splitn(4, '_').last().is_some_and(|end| text.contains(end));
    let mut metrics = NAMES.iter().map(|(metric, _)| *metric).filter(is_mentioned);
    metrics.next().filter(|_| metrics.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_is_no_value_of_any_field() {
        let sentinels = [140737488355328.0, 9223372036854775794.0, f64::NAN, f64::INFINITY, -1.0];
        for (name, field) in NAMES {
            assert!(sentinels.iter().all(|value| field.convert(*value).is_none()), "{name}");
            assert_eq!(field.convert(2147483632.0).is_some(), field == Field::Energy, "{name}");
        }
        assert_eq!(Field::EngineActive.convert(1.000012), Some(100));
        assert_eq!(Field::Power.convert(409.692), Some(409_692));
    }
}
