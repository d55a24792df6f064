//! The named queries. Each is a file that opens with the question it answers.

use std::io::Write;

use anyhow::Result;

use crate::render::cell::Cell;
use crate::render::json;
use crate::render::rows::{Format, write_cells};
use crate::render::text::columns;

#[derive(Debug)]
pub struct Example {
    pub name: &'static str,
    pub sql: &'static str,
}

macro_rules! examples {
    ($($name:literal),+) => {
        &[$(Example {
            name: $name,
            sql: include_str!(concat!("../../queries/sql/examples/", $name, ".sql")),
        }),+]
    };
}

pub const ALL: &[Example] = examples!(
    "idle-causes",
    "teams",
    "workloads",
    "gpus",
    "daily",
    "hour-of-day",
    "unused-allocations",
    "longest-idle",
    "slow-dependencies",
    "wait-chains",
    "failed-runs",
    "gpu-faults",
    "memory-headroom",
    "coverage"
);

impl Example {
    fn question(&self) -> &'static str {
        self.sql.lines().next().unwrap_or_default().trim_start_matches("-- ")
    }
}

pub fn named(name: &str) -> Result<&'static Example, String> {
    let name = name.to_lowercase().replace('_', "-");
    ALL.iter().find(|example| example.name == name).ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|example| example.name).collect();
        format!("the examples are {}", names.join(", "))
    })
}

pub fn list(format: Format, out: &mut impl Write) -> Result<()> {
    let keys = ["name", "question", "sql"].map(String::from);
    let rows = ALL.iter().map(|it| [it.name, it.question(), it.sql].map(String::from));
    match format {
        Format::Table => {
            let rows: Vec<_> = rows.map(|row| row[..2].to_vec()).collect();
            writeln!(out, "{}", columns(&rows, &[]).join("\n"))?;
        }
        // A leading `--` would be taken for a formula, and spoilt.
        Format::Csv => {
            let rows = rows.map(|row| Ok(row.into_iter().take(2).map(Cell::Text).collect()));
            write_cells(keys.into_iter().take(2), rows, out)?;
        }
        Format::Json => {
            let object = |row: [String; 3]| {
                Cell::Object(keys.iter().cloned().zip(row.map(Cell::Text)).collect())
            };
            out.write_all(json::pretty(&rows.map(object).collect::<Vec<_>>())?.as_bytes())?;
        }
    }
    Ok(())
}
