//! A statement as tidy CSV: one row per innermost line and part, so that every column can be summed.

use std::io::{self, IsTerminal};

use anyhow::Result;
use whyidle_queries::chargeback::{Key, Kind, Line, Money, Part};

use super::document::Document;
use super::layout;
use crate::render::text::inert;

/// A part, and the lines that lead to it.
pub struct Entry<'a> {
    pub path: Vec<&'a Line>,
    pub part: &'a Part,
}

pub enum Cell {
    /// Made inert, as it may come from a user.
    Text(String),
    /// A number or a time, which a spreadsheet should read as such.
    Value(String),
}

pub type Cells = Vec<(String, Cell)>;

impl Entry<'_> {
    pub fn all(document: &Document) -> Vec<Entry<'_>> {
        let mut entries = Vec::new();
        for path in layout::paths(&document.statement.lines) {
            let line = path[path.len() - 1];
            if line.lines.is_empty() {
                entries.extend(
                    line.figures.parts.iter().map(|part| Entry { path: path.clone(), part }),
                );
            }
        }
        entries
    }

    /// That of the first line on the way that has no name.
    pub fn kind(&self) -> Kind {
        let mut kinds = self.path.iter().map(|line| line.kind);
        kinds.find(|kind| *kind != Kind::Named).unwrap_or(Kind::Named)
    }

    pub fn title(&self) -> String {
        self.path.iter().map(|line| layout::title(line)).collect::<Vec<_>>().join(" / ")
    }

    pub fn name(&self, key: &Key) -> Option<&str> {
        self.path.iter().find(|line| line.key == *key)?.name.as_deref()
    }
}

pub fn text(value: Option<impl Into<String>>) -> Cell {
    Cell::Text(value.map(Into::into).unwrap_or_default())
}

pub fn value(value: Option<impl ToString>) -> Cell {
    Cell::Value(value.map(|value| value.to_string()).unwrap_or_default())
}

/// To a few microseconds, and never with an exponent.
pub fn hours(hours: f64) -> Cell {
    let digits = format!("{hours:.9}");
    let digits = digits.trim_end_matches('0');
    Cell::Value(format!("{digits}{}", if digits.ends_with('.') { "0" } else { "" }))
}

pub fn named<const N: usize>(cells: [(&str, Cell); N]) -> Cells {
    cells.into_iter().map(|(name, cell)| (name.into(), cell)).collect()
}

pub fn write(rows: impl Iterator<Item = Cells>) -> Result<String> {
    let on_terminal = io::stdout().is_terminal();
    let mut csv = csv::Writer::from_writer(Vec::new());
    for (index, row) in rows.enumerate() {
        if index == 0 {
            csv.write_record(row.iter().map(|(name, _)| inert(name.clone(), on_terminal)))?;
        }
        csv.write_record(row.into_iter().map(|(_, cell)| match cell {
            Cell::Text(text) => inert(text, on_terminal),
            Cell::Value(value) => value,
        }))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

pub fn tidy(document: &Document) -> Result<String> {
    write(Entry::all(document).iter().map(|entry| {
        let Entry { path, part } = entry;
        let mut cells = named([("line", text(Some(entry.title())))]);
        cells.extend(document.group_by.iter().map(|key| (key.to_string(), text(entry.name(key)))));
        let (cost, before) = (part.amount.cost(), part.previous_cost);
        let change: Option<Money> = cost.zip(before).map(|(now, then)| now - then);
        let waste = path[path.len() - 1].figures.largest_waste.as_ref().filter(|waste| {
            waste.cause == part.cause && part.category.is_waste() && !part.is_shared
        });
        cells.extend(named([
            ("kind", text(Some(entry.kind().name()))),
            ("category", text(Some(part.category.name()))),
            ("cause", text(Some(&part.cause))),
            ("is_shared", value(Some(part.is_shared))),
            ("gpu_hours", hours(part.amount.gpu_hours())),
            ("unpriced_hours", hours(part.amount.unpriced_hours())),
            ("cost", value(cost)),
            ("previous_cost", value(before)),
            ("change", value(change)),
            ("currency", text(document.currency.as_ref())),
            ("largest_waste", text(waste.map(layout::waste_title))),
            ("advice", text(waste.and_then(|waste| waste.advice.as_ref()))),
            ("period_start", value(Some(document.time(document.period.start)))),
            ("period_end", value(Some(document.time(document.period.end)))),
            ("is_in_progress", value(Some(document.is_in_progress))),
            ("data_cutoff", value(document.cutoff.map(|time| document.time(time)))),
            ("filter", text(Some(document.filter_text()))),
            ("basis", text(Some(document.basis_name()))),
            ("unallocated_policy", text(Some(document.unallocated_policy))),
            ("rule_version", value(Some(document.rule_version))),
            ("price_hash", text(document.price_hash.as_ref())),
            ("teams_hash", text(document.teams_hash.as_ref())),
            ("simulated", value(Some(document.simulated))),
        ]));
        cells
    }))
}
