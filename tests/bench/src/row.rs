//! The results, as Markdown.

use std::fs;

use crate::figure::Figure;

pub struct Row {
    /// With its size and unit.
    measure: String,
    figure: Figure,
    target: Option<Target>,
}

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Row {
    pub fn new(measure: impl Into<String>, figure: impl Into<Figure>) -> Self {
        Self { measure: measure.into(), figure: figure.into(), target: None }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { target: Some(Target::AtLeast(limit)), ..self }
    }

    /// A figure that is no number misses every target.
    pub fn misses(&self) -> bool {
        let holds = |target| match target {
            Target::AtMost(limit) => self.figure.median <= limit,
            Target::AtLeast(limit) => self.figure.median >= limit,
        };
        !self.target.is_none_or(holds)
    }
}

pub fn heading(rounds: usize) -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} cores of {}, Linux {}. Medians of {rounds} rounds, with the lowest and the highest.",
        std::thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        read("/proc/sys/kernel/osrelease").trim(),
    )
}

pub fn table(rows: &[Row], judges: bool) -> String {
    let line = |row: &Row| {
        let target = match row.target.filter(|_| judges) {
            Some(Target::AtMost(limit)) => format!("At most {limit}"),
            Some(Target::AtLeast(limit)) => format!("At least {limit}"),
            None => String::new(),
        };
        let verdict = if judges && row.misses() { ": **missed**" } else { "" };
        format!("\n| {} | {} | {target}{verdict} |", row.measure, row.figure)
    };
    format!(
        "| Measure | Figure | Target |\n|---|---|---|{}",
        String::from_iter(rows.iter().map(line))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_median_on_the_wrong_side_misses() {
        let row = |value: f64| Row::new("x", Figure { median: value, low: 0.0, high: 9.0 });
        assert!(!row(2.0).at_most(2.0).misses() && row(2.1).at_most(2.0).misses());
        assert!(!row(2.0).at_least(2.0).misses() && row(1.9).at_least(2.0).misses());
        assert!(row(f64::NAN).at_most(2.0).misses() && !row(f64::NAN).misses());
        assert!(table(&[row(3.0).at_most(2.0)], true).ends_with("| At most 2: **missed** |"));
    }
}
