//! What is measured of a start, and its name in every output.

use clap::ValueEnum;
use serde::Serialize;
use whyidle_queries::cold_starts::{Figure, Group};

use crate::render::text::{amount, duration};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Percentile {
    #[default]
    P50,
    P95,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Seconds,
    Megabytes,
    MegabytesPerSecond,
    Money,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    /// As `figures.sql` has it.
    pub name: &'static str,
    /// Its row on the screen. The parts of the load are indented.
    pub title: &'static str,
    unit: Unit,
}

pub const MODEL_LOAD: Measure = Measure::time("model_load", "model_load");
pub const READY: Measure = Measure::time("ready", "time to ready");
pub const SPEED: Measure =
    Measure { name: "speed", title: "  MB/s", unit: Unit::MegabytesPerSecond };
pub const COST: Measure = Measure { name: "cost", title: "cost of a start", unit: Unit::Money };

/// The stages that add up to [`READY`].
pub const STAGES: [Measure; 5] = [ALL[0], ALL[1], ALL[2], MODEL_LOAD, ALL[10]];

pub const ALL: [Measure; 15] = [
    Measure::time("allocated", "allocated"),
    Measure::time("process_start", "process_start"),
    Measure::time("cuda_context", "cuda_context"),
    MODEL_LOAD,
    Measure::time("download", "  download"),
    Measure::time("storage", "  storage"),
    Measure::time("vram", "  vram"),
    Measure::time("cpu", "  cpu"),
    Measure { name: "read", title: "  MB read", unit: Unit::Megabytes },
    SPEED,
    Measure::time("first_kernel", "first_kernel"),
    READY,
    Measure::time("first_token", "first_token"),
    Measure::time("to_first_token", "time to first token"),
    COST,
];

impl Percentile {
    pub const BOTH: [Self; 2] = [Self::P50, Self::P95];

    pub fn name(self) -> &'static str {
        if self == Self::P50 { "p50" } else { "p95" }
    }

    pub fn of(self, figure: &Figure) -> f64 {
        if self == Self::P50 { figure.p50 } else { figure.p95 }
    }
}

impl Measure {
    const fn time(name: &'static str, title: &'static str) -> Self {
        Self { name, title, unit: Unit::Seconds }
    }

    /// One of the times.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace('-', "_");
        let times = || ALL.into_iter().filter(|measure| measure.unit == Unit::Seconds);
        times().find(|measure| measure.name == name).ok_or_else(|| {
            format!("a phase is one of {}", Vec::from_iter(times().map(|it| it.name)).join(", "))
        })
    }

    pub fn column(self, percentile: Percentile) -> String {
        let (name, percentile) = (self.name, percentile.name());
        match self.unit {
            Unit::Seconds => format!("{name}_{percentile}_seconds"),
            Unit::Megabytes => format!("read_{percentile}_mb"),
            Unit::MegabytesPerSecond => format!("read_{percentile}_mb_per_second"),
            Unit::Money => format!("{name}_{percentile}"),
        }
    }

    pub fn figure(self, group: &Group) -> Option<&Figure> {
        group.figures.get(self.name)
    }

    /// Rounded as it is exported, so that starts equal the baseline that they made.
    pub fn value(self, group: &Group, percentile: Percentile) -> Option<f64> {
        let scale = if self.unit == Unit::Money { 1e6 } else { 1e2 };
        self.figure(group).map(|figure| (percentile.of(figure) * scale).round() / scale)
    }

    pub fn show(self, value: f64) -> String {
        match self.unit {
            Unit::Seconds => duration(value),
            Unit::Megabytes | Unit::MegabytesPerSecond => format!("{value:.1}"),
            Unit::Money => amount(value),
        }
    }
}
