//! A table as both HTML and Markdown show it.

use super::words::{self, Units};
use crate::render::text::percent;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Text,
    /// Our own word, where a user's name would be.
    Special,
    Number,
    /// Left out of a report without prices.
    Cost,
    /// Left out of Markdown.
    Bar,
}

#[derive(Default)]
pub struct Cell {
    pub kind: Kind,
    pub text: String,
    /// In smaller type.
    pub detail: String,
    /// The cause whose colour goes before the text.
    pub swatch: Option<String>,
    /// Each cause's part of a bar, from 0 to 1.
    pub segments: Vec<(String, f64)>,
}

impl Cell {
    pub fn text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn name(name: Option<&str>, otherwise: &str) -> Self {
        name.map_or_else(|| Self::special(otherwise.into()), |name| Self::text(words::name(name)))
    }

    pub fn special(text: String) -> Self {
        Self { kind: Kind::Special, ..Self::text(text) }
    }

    pub fn cause(cause: &str) -> Self {
        Self { swatch: Some(cause.into()), ..Self::text(cause.into()) }
    }

    pub fn number(text: String) -> Self {
        Self { kind: Kind::Number, ..Self::text(text) }
    }

    pub fn share(part: f64, whole: f64) -> Self {
        Self::number(if whole > 0.0 { percent(part / whole) } else { String::new() })
    }

    pub fn cost(cost: Option<f64>, units: &Units) -> Self {
        let text = cost.map_or("unpriced".into(), |cost| units.cost(cost));
        Self { kind: Kind::Cost, ..Self::text(text) }
    }

    /// Says so if the cost is that of only a part of the time.
    pub fn partial_cost(cost: Option<f64>, unpriced_seconds: f64, units: &Units) -> Self {
        let cell = Self::cost(cost, units);
        if cost.is_none() || unpriced_seconds <= 0.0 {
            return cell;
        }
        cell.with(format!("+ {} unpriced", units.time_with_unit(unpriced_seconds)))
    }

    pub fn bar(segments: Vec<(String, f64)>) -> Self {
        Self { kind: Kind::Bar, segments, ..Self::default() }
    }

    pub fn with(self, detail: String) -> Self {
        Self { detail, ..self }
    }
}

pub struct Table {
    /// Its anchor in the page.
    pub id: &'static str,
    pub title: String,
    pub about: String,
    pub columns: Vec<(&'static str, Kind)>,
    pub rows: Vec<Vec<Cell>>,
    pub left_out: usize,
}

impl Table {
    /// Each cell comes with the heading of its column. There is no table without rows.
    pub fn new<const N: usize>(
        (id, title, about): (&'static str, &str, &str),
        units: &Units,
        rows: impl IntoIterator<Item = [(&'static str, Cell); N]>,
    ) -> Option<Self> {
        let is_shown = |(_, cell): &(_, Cell)| cell.kind != Kind::Cost || units.cost.is_some();
        let rows = rows.into_iter().map(|row| row.into_iter().filter(is_shown).collect());
        let rows: Vec<Vec<_>> = rows.collect();
        Some(Self {
            id,
            title: title.into(),
            about: about.into(),
            columns: rows.first()?.iter().map(|(heading, cell)| (*heading, cell.kind)).collect(),
            rows: rows.into_iter().map(|row| row.into_iter().map(|it| it.1).collect()).collect(),
            left_out: 0,
        })
    }

    pub fn without(mut self, heading: &str) -> Self {
        if let Some(column) = self.columns.iter().position(|it| it.0 == heading) {
            self.columns.remove(column);
            self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
        self
    }

    /// For the first rows of `total`.
    pub fn out_of(self, total: i64) -> Self {
        Self { left_out: (total as usize).saturating_sub(self.rows.len()), ..self }
    }
}
