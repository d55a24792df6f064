//! Percentiles of the view `cold_starts`. The rules are in `sql/cold_starts/`.

mod baseline;
mod key;

use std::collections::{BTreeMap, HashMap};

use duckdb::Row;
use duckdb::types::Value;
use serde::Serialize;

pub use baseline::{Baseline, Saved};
pub use key::Key;

use crate::report::{result_row, rows};
use crate::rules::{self, scripts};
use crate::{Error, Session};

/// Which starts to sum up, and how. Start from the default, and set its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub by: Vec<Key>,
    pub model: Option<String>,
    /// Only the starts after this time, in microseconds since 1970, if there are any.
    pub after_us: Option<i64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { by: Key::defaults(), model: None, after_us: None }
    }
}

result_row! {
    #[non_exhaustive]
    Totals {
        /// Those that were seen whole.
        starts: i64,
        failed: i64,
        partial: i64,
        #[serde(skip)]
        first_start_us: Option<i64>,
        #[serde(skip)]
        last_start_us: Option<i64>,
        gpu_seconds: f64,
        cost: Option<f64>,
        unpriced_hours: f64,
        simulated: bool,
        /// Those that [`Options::after_us`] ruled out.
        #[serde(skip)]
        earlier: i64,
    }
}

result_row! {
    /// One measure of one group.
    #[non_exhaustive]
    Figure {
        starts: i64,
        p50: f64,
        p95: f64,
        max: f64,
    }
}

result_row! {
    /// A start that is in no percentile.
    #[non_exhaustive]
    LeftOut {
        run: String,
        host: String,
        model: Option<String>,
        outcome: String,
        exit_code: Option<i32>,
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// Its value for each key.
    pub names: Vec<String>,
    /// The same in words.
    pub title: String,
    pub starts: i64,
    pub failed: i64,
    pub partial: i64,
    pub slowest_run: Option<String>,
    /// By measure, as `figures.sql` names them.
    pub figures: BTreeMap<String, Figure>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColdStarts {
    pub by: Vec<Key>,
    pub totals: Totals,
    /// Slowest first.
    pub groups: Vec<Group>,
    pub left_out: Vec<LeftOut>,
    pub currency: Option<String>,
    pub warnings: Vec<String>,
}

impl Session {
    pub fn cold_starts(&self, options: &Options) -> Result<ColdStarts, Error> {
        let connection = self.with_phases()?;
        let keys = options.by.iter().map(Key::as_str).collect::<Vec<_>>().join(",");
        connection.execute("SET VARIABLE whyidle_keys = ?", [keys])?;
        connection.execute("SET VARIABLE whyidle_model = ?", [&options.model])?;
        connection.execute("SET VARIABLE whyidle_after_us = ?", [options.after_us])?;
        let [chosen, totals, groups, figures, left_out] =
            scripts!("cold_starts": "chosen", "totals", "groups", "figures", "left_out");
        rules::run(connection, &[chosen])?;

        let mut by_group = HashMap::<_, BTreeMap<String, _>>::new();
        let read = |row: &Row| Ok((names(row)?, row.get("measure")?, Figure::from_row(row)?));
        for (names, measure, figure) in rows(connection, &figures, read)? {
            by_group.entry(names).or_default().insert(measure, figure);
        }
        let mut groups = rows(connection, &groups, Group::from_row)?;
        for group in &mut groups {
            group.figures = by_group.remove(&group.names).unwrap_or_default();
            group.title = group.title(&options.by);
        }
        Ok(ColdStarts {
            by: options.by.clone(),
            totals: connection.query_row(totals.sql, [], Totals::from_row)?,
            groups,
            left_out: rows(connection, &left_out, LeftOut::from_row)?,
            currency: self.currency(),
            warnings: self.caveats()?,
        })
    }
}

impl Group {
    /// A name that cannot stand alone has its key beside it.
    fn title(&self, by: &[Key]) -> String {
        let word = |(key, name): (&Key, &String)| match (key.as_str(), name.as_str()) {
            (key @ "gpus", _) | (key, "unknown") => format!("{} {name}", key.replace('_', " ")),
            _ => name.clone(),
        };
        by.iter().zip(&self.names).map(word).collect::<Vec<_>>().join(", ")
    }

    fn from_row(row: &Row) -> duckdb::Result<Self> {
        Ok(Self {
            names: names(row)?,
            title: String::new(),
            starts: row.get("starts")?,
            failed: row.get("failed")?,
            partial: row.get("partial")?,
            slowest_run: row.get("slowest_run")?,
            figures: BTreeMap::new(),
        })
    }
}

fn names(row: &Row) -> duckdb::Result<Vec<String>> {
    let Value::List(names) = row.get("names")? else { return Ok(Vec::new()) };
    let text = |name| if let Value::Text(text) = name { text } else { String::new() };
    Ok(names.into_iter().map(text).collect())
}
