//! Cold starts for programs. A group has the same names for its figures in every form.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use whyidle_pipeline::Timestamp;
use whyidle_queries::cold_starts::{ColdStarts, Group};

use super::check::Check;
use super::measure::{self, Percentile};
use crate::render::cell::Cell;
use crate::render::rows::write_cells;
use crate::render::text::iso_time;

/// YAML takes a key of more bytes only after a question mark.
const LONGEST_SIMPLE_KEY: usize = 1000;

type Members = Vec<(String, Cell)>;

pub struct Export<'a> {
    pub found: &'a ColdStarts,
    pub zone: &'a TimeZone,
}

impl Export<'_> {
    pub fn json(&self, check: Option<&Check>) -> Result<String> {
        #[derive(serde::Serialize)]
        struct Json<'a, T> {
            #[serde(flatten)]
            about: Cell,
            totals: &'a T,
            groups: Vec<Cell>,
            left_out: &'a [whyidle_queries::cold_starts::LeftOut],
            check: Option<&'a Check>,
            warnings: &'a [String],
        }
        let ColdStarts { totals, groups, left_out, warnings, .. } = self.found;
        let groups = groups.iter().map(|group| Cell::Object(self.row(group))).collect();
        let about = Cell::Object(self.about());
        let json = Json { about, totals, groups, left_out, check, warnings };
        crate::render::json::pretty(&json)
    }

    pub fn csv(&self) -> Result<String> {
        let about = || self.about().into_iter().skip(1);
        let keys = self.found.by.iter().map(ToString::to_string);
        let columns = figures(None).into_iter().chain(about()).map(|(name, _)| name);
        let row = |group| Ok(self.row(group).into_iter().chain(about()).map(|it| it.1).collect());
        let mut text = Vec::new();
        write_cells(keys.chain(columns), self.found.groups.iter().map(row), &mut text)?;
        Ok(String::from_utf8(text)?)
    }

    /// Terraform reads the strings of a `.tfvars.json` as they are, so `${` needs no escape.
    pub fn terraform(&self) -> Result<String> {
        let variables = Cell::Object(vec![("cold_starts".into(), self.look_up()?)]);
        crate::render::json::pretty(&variables)
    }

    pub fn helm(&self) -> Result<String> {
        Ok(format!("coldStarts:{}\n", yaml(&self.look_up()?, "  ")))
    }

    fn look_up(&self) -> Result<Cell> {
        let groups: Vec<_> = self.found.groups.iter().filter(|group| group.starts > 0).collect();
        ensure!(
            !groups.is_empty(),
            "no start was seen whole, so the look-up table would be empty; `--format table` says why"
        );
        let mut members = self.about();
        members.push(("table".into(), nested(&groups, 0)));
        Ok(Cell::Object(members))
    }

    /// What holds for every group. The keys come first.
    fn about(&self) -> Members {
        let ColdStarts { by, totals, currency, .. } = self.found;
        let time = |us: Option<i64>| {
            us.map_or(Cell::Null, |us| Cell::Text(iso_time(Timestamp(us).to_jiff(), self.zone)))
        };
        let members = [
            ("by", Cell::List(by.iter().map(|key| Cell::Text(key.to_string())).collect())),
            ("first_start", time(totals.first_start_us)),
            ("last_start", time(totals.last_start_us)),
            ("currency", currency.clone().map_or(Cell::Null, Cell::Text)),
            ("unpriced_hours", Cell::Float(totals.unpriced_hours)),
            ("simulated", Cell::Bool(totals.simulated)),
        ];
        members.map(|(name, cell)| (name.into(), cell)).into()
    }

    fn row(&self, group: &Group) -> Members {
        let names = self.found.by.iter().zip(&group.names);
        let names = names.map(|(key, name)| (key.to_string(), Cell::Text(name.clone())));
        names.chain(figures(Some(group))).collect()
    }
}

/// Every group has every name, as Terraform's map types need.
fn figures(group: Option<&Group>) -> Members {
    let counts = group.map_or([0; 3], |group| [group.starts, group.failed, group.partial]);
    let counts = ["starts", "failed", "partial"].into_iter().zip(counts);
    let mut members: Members =
        counts.map(|(name, count)| (name.into(), Cell::Exact(count.to_string()))).collect();
    for measure in measure::ALL {
        members.extend(Percentile::BOTH.map(|percentile| {
            let value = group.and_then(|group| measure.value(group, percentile));
            (measure.column(percentile), value.map_or(Cell::Null, Cell::Float))
        }));
    }
    members
}

/// One level for each key from `depth` on, in the order of the names.
fn nested(groups: &[&Group], depth: usize) -> Cell {
    if depth == groups[0].names.len() {
        return Cell::Object(figures(Some(groups[0])));
    }
    let mut branches = BTreeMap::<_, Vec<_>>::new();
    groups.iter().for_each(|&group| branches.entry(&group.names[depth]).or_default().push(group));
    let branch = |(name, groups): (&String, Vec<_>)| (name.clone(), nested(&groups, depth + 1));
    Cell::Object(branches.into_iter().map(branch).collect())
}

/// What follows a key's colon. Every string is quoted, since Helm reads YAML 1.1, in which `no` is
/// false and `1_000` a number.
fn yaml(cell: &Cell, indent: &str) -> String {
    match cell {
        Cell::Object(members) => {
            let member = |(name, cell): &(String, Cell)| {
                let (key, value) = (quoted(name), yaml(cell, &format!("{indent}  ")));
                if key.len() > LONGEST_SIMPLE_KEY {
                    return format!("\n{indent}? {key}\n{indent}:{value}");
                }
                format!("\n{indent}{key}:{value}")
            };
            members.iter().map(member).collect()
        }
        Cell::List(items) => {
            items.iter().map(|item| format!("\n{indent}-{}", yaml(item, indent))).collect()
        }
        Cell::Text(text) => format!(" {}", quoted(text)),
        Cell::Null => " null".into(),
        // Never with an exponent, which YAML 1.1 reads as text unless it has a point and a sign.
        Cell::Float(value) => format!(" {value}"),
        other => format!(" {}", other.plain()),
    }
}

fn quoted(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ if c.is_alphanumeric() => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}
