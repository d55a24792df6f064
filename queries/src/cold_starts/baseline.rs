//! Reads back what `whyidle cold-starts` exported, as JSON, CSV, or a table for Terraform or Helm.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Key;
use crate::sheet::{self, Amount, Header, Sheet, letters};

const HOW_TO_SAVE: &str =
    "save one with `whyidle cold-starts --format json`, or as csv, terraform or helm";

/// Cold starts as they were.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Baseline {
    pub by: Vec<Key>,
    pub groups: Vec<Saved>,
    /// When the last of its starts began, in microseconds since 1970.
    pub last_start_us: Option<i64>,
    pub simulated: Option<bool>,
    pub warnings: Vec<String>,
}

/// One group of a baseline.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    pub names: BTreeMap<Key, String>,
    /// By the letters of their columns.
    figures: BTreeMap<String, f64>,
}

impl Saved {
    /// `starts`, or a column of seconds.
    pub fn figure(&self, column: &str) -> Option<f64> {
        self.figures.get(&letters(column)).copied()
    }

    /// Keeps a cell if its column is one that a check can use.
    fn set(&mut self, column: &str, cell: &str, comma_is_decimal: bool) -> Result<(), String> {
        if !is_seconds(column) && letters(column) != "starts" {
            return Ok(());
        }
        let number = Amount::parse(cell, comma_is_decimal)?;
        let number = number.filter(|number| number.value >= 0.0 && number.currency.is_none());
        let number = number.ok_or(format!("{column} is {cell}; give a number, 0 or more"))?;
        match self.figures.insert(letters(column), number.value) {
            Some(other) if other != number.value => {
                Err(format!("{column} is both {other} and {cell}; keep one"))
            }
            _ => Ok(()),
        }
    }
}

impl Baseline {
    /// The error is a sentence without the file's name.
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = sheet::head(path, sheet::MAX_BYTES + 1)
            .map_err(|error| format!("{error}; {HOW_TO_SAVE}"))?;
        if bytes.len() as u64 > sheet::MAX_BYTES {
            return Err("a baseline may have at most 4 MiB; save it with fewer keys in --by".into());
        }
        let text = sheet::decode(&bytes);
        let is_helm = |line: &str| letters(line.split(':').next().unwrap_or(line)) == "coldstarts";
        let baseline = if text.trim_start().starts_with(['{', '[']) {
            let document = serde_json::from_str(&text);
            Self::of_document(&document.map_err(|error| format!("it is not valid JSON: {error}"))?)?
        } else if let Some(baseline) = Self::of_sheet(&text)? {
            baseline
        } else if text.lines().any(is_helm) {
            let document = serde_saphyr::from_str(&text);
            Self::of_document(&document.map_err(|error| format!("it is not valid YAML: {error}"))?)?
        } else {
            let what = if text.trim().is_empty() { "empty" } else { "no baseline" };
            return Err(format!("it is {what}; {HOW_TO_SAVE}"));
        };
        let mut seen = HashSet::new();
        let names = |group: &Saved| Vec::from_iter(group.names.values().cloned());
        match baseline.groups.iter().map(names).find(|names| !seen.insert(names.clone())) {
            Some(names) => Err(format!("it has {} twice; keep one", names.join(", "))),
            None => Ok(baseline),
        }
    }

    fn of_document(document: &Value) -> Result<Self, String> {
        let root = document.get("cold_starts").or(document.get("coldStarts")).unwrap_or(document);
        let unknown = || format!("it is no baseline; {HOW_TO_SAVE}");
        let by = root["by"].as_array().filter(|by| !by.is_empty()).ok_or_else(unknown)?;
        let key = |key| text_of(key).parse().map_err(|help| format!("`by` has {key}; {help}"));
        let mut baseline =
            Self { by: by.iter().map(key).collect::<Result<_, _>>()?, ..Self::default() };
        for (name, value) in root.as_object().into_iter().flatten() {
            baseline.note(name, &text_of(value));
        }
        match (&root["groups"], &root["table"]) {
            (Value::Array(groups), _) => {
                groups.iter().try_for_each(|group| baseline.list(group))?
            }
            (_, table @ Value::Object(_)) => baseline.descend(table, &[])?,
            _ => return Err(unknown()),
        }
        Ok(baseline)
    }

    /// A group that carries its own names.
    fn list(&mut self, group: &Value) -> Result<(), String> {
        let place = self.groups.len() + 1;
        let name = |key: &Key| {
            let name = group.get(key.as_str()).filter(|name| !name.is_null());
            name.map(text_of).ok_or(format!("group {place} has no {key}; {HOW_TO_SAVE}"))
        };
        let names = self.by.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        self.descend(group, &names)
    }

    /// A look-up table has one level for each key.
    fn descend(&mut self, level: &Value, names: &[String]) -> Result<(), String> {
        let at = |problem: &str| format!("{}: {problem}", names.join(", "));
        let members: &Map<_, _> = level.as_object().ok_or_else(|| {
            at(&format!("the table needs one level for each key in `by`; {HOW_TO_SAVE}"))
        })?;
        if names.len() < self.by.len() {
            let deeper = |(name, level): (&String, _)| {
                self.descend(level, &[names, std::slice::from_ref(name)].concat())
            };
            return members.iter().try_for_each(deeper);
        }
        let names = self.by.iter().cloned().zip(names.iter().cloned()).collect();
        let mut group = Saved { names, ..Saved::default() };
        for (column, value) in members.iter().filter(|(_, value)| !value.is_null()) {
            group.set(column, &text_of(value), false).map_err(|problem| at(&problem))?;
        }
        self.groups.push(group);
        Ok(())
    }

    fn of_sheet(text: &str) -> Result<Option<Self>, String> {
        let keys = |header: &Header| -> Vec<Key> {
            header.titles().iter().filter_map(|title| title.parse().ok()).collect()
        };
        let is_header = |header: &Header| {
            header.titles().iter().any(|title| is_seconds(title)) && !keys(header).is_empty()
        };
        let Some(sheet) = Sheet::parse(text, &[], is_header)? else { return Ok(None) };
        let mut baseline = Self { by: keys(&sheet.header), ..Self::default() };
        baseline.groups = sheet.each(|row| {
            if row.cell_count() < sheet.header.width {
                return Err(
                    "it has fewer cells than the header, so the file may be cut short".into()
                );
            }
            let mut group = Saved::default();
            for (title, cell) in sheet.header.titles().iter().zip(row.cells()) {
                if let Ok(key) = title.parse() {
                    group.names.insert(key, sheet::unmarked(cell).into());
                } else if !sheet::is_blank(cell) {
                    group.set(title, cell, sheet.comma_is_decimal)?;
                    baseline.note(title, cell);
                }
            }
            Ok(group)
        })?;
        Ok(Some(baseline))
    }

    /// Keeps what is said of the baseline as a whole.
    fn note(&mut self, name: &str, text: &str) {
        match (letters(name).as_str(), text.parse::<Timestamp>()) {
            ("simulated", _) => self.simulated = self.simulated.max(sheet::yes_or_no(text)),
            ("laststart", Ok(time)) => {
                self.last_start_us = self.last_start_us.max(Some(time.as_microsecond()));
            }
            ("laststart", Err(_)) if text != "null" && self.warnings.is_empty() => {
                self.warnings.push(format!(
                    "last_start is {text}, not a time such as 2026-03-01T14:30:00Z, so the baseline's own starts cannot be left out"
                ));
            }
            _ => {}
        }
    }
}

fn is_seconds(column: &str) -> bool {
    let column = letters(column);
    column.ends_with("p50seconds") || column.ends_with("p95seconds")
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
