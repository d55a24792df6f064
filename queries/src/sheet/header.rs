//! Finds a sheet's columns, under the names that people give them.

use std::collections::BTreeMap;

use super::Currency;

/// A column's name, and its other spellings as [`letters`], the likeliest first.
pub struct Column(pub &'static str, pub &'static [&'static str]);

pub const VALID_FROM: Column = Column(
    "valid_from",
    &[
        "effectivefrom",
        "effectivedate",
        "startdate",
        "validsince",
        "fromdate",
        "datefrom",
        "from",
        "since",
        "start",
    ],
);
pub const VALID_TO: Column = Column(
    "valid_to",
    &[
        "validuntil",
        "validthrough",
        "validtill",
        "effectiveto",
        "effectiveuntil",
        "enddate",
        "todate",
        "dateto",
        "to",
        "until",
        "end",
        "expires",
    ],
);

/// Columns that people would expect to select.
const NOT_SELECTORS: &str = "zone availabilityzone location nodepool nodegroup partition instance machine server \
                             type ondemand date month validity validitydates pod run job jobid";
/// These are one letter from a selector.
const NO_MISSPELLINGS: [&str; 3] = ["cost", "note", "notes"];

pub struct Header {
    /// The currency that a title names, as in `Price per hour (EUR)`.
    pub currency: Option<Currency>,
    pub width: usize,
    pub(super) titles: Vec<String>,
    line: u32,
    /// For each column that is ignored and may have been meant to count, what to tell the user.
    advice: BTreeMap<usize, String>,
    positions: Vec<(&'static str, usize)>,
}

/// A name without its case, spaces and punctuation.
pub fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Column {
    fn spellings(&self) -> impl Iterator<Item = String> {
        [letters(self.0)].into_iter().chain(self.1.iter().map(|&name| name.into()))
    }
}

impl Header {
    pub(super) fn of(line: u32, cells: Vec<String>, columns: &[Column]) -> Self {
        let (names, currencies): (Vec<_>, Vec<_>) =
            cells.iter().map(|cell| split_currency(cell)).unzip();
        let find = |column: &Column| {
            let position = |spelling| names.iter().position(|name| *name == spelling);
            Some((column.0, column.spellings().find_map(position)?))
        };
        let positions: Vec<_> = columns.iter().filter_map(find).collect();
        let currency = positions.iter().find_map(|(_, index)| currencies[*index].clone());
        let is_used = |index| positions.iter().any(|(_, used)| *used == index);
        // Title rows have nothing to warn of, and a file that is no sheet has only those.
        let ignored = (0..cells.len()).filter(|index| positions.len() > 1 && !is_used(*index));
        let advise = |index: usize| {
            let name = names[index].as_str();
            let is_meant = |column: &&Column| column.spellings().any(|it| is_near(name, &it));
            match columns.iter().find(is_meant) {
                _ if NO_MISSPELLINGS.contains(&name) => None,
                _ if NOT_SELECTORS.split(' ').any(|it| it == name) => {
                    Some((index, "it selects nothing".into()))
                }
                column => Some((index, meant_as(column?.0))),
            }
        };
        let advice = ignored.filter_map(advise).collect();
        let width = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        Self { currency, width, titles: cells, line, advice, positions }
    }

    pub fn titles(&self) -> &[String] {
        &self.titles
    }

    pub fn warnings(&self) -> Vec<String> {
        let warn = |(index, advice): (&usize, &String)| {
            format!(
                "line {}: the column \"{}\" is ignored; {advice}",
                self.line, self.titles[*index]
            )
        };
        self.advice.iter().map(warn).collect()
    }

    pub(super) fn ignore(&mut self, column: &str) {
        if let Some(index) = self.position(column) {
            self.positions.retain(|(name, _)| *name != column);
            self.advice.insert(index, format!("none of its cells can be read as {column}"));
        }
    }

    pub(super) fn suspect(&mut self, index: usize, column: &str) {
        if index < self.width && self.positions.iter().all(|(_, used)| *used != index) {
            self.advice.insert(index, meant_as(column));
        }
    }

    pub fn has(&self, column: &str) -> bool {
        self.position(column).is_some()
    }

    /// Whether the column is there under another of its spellings.
    pub fn has_respelt(&self, column: &str) -> bool {
        self.position(column).is_some_and(|index| letters(&self.titles[index]) != letters(column))
    }

    pub(super) fn position(&self, column: &str) -> Option<usize> {
        self.positions.iter().find(|(name, _)| *name == column).map(|(_, index)| *index)
    }
}

fn meant_as(column: &str) -> String {
    format!("if it is meant as {column}, name it so, and have one {column}")
}

fn split_currency(title: &str) -> (String, Option<Currency>) {
    let words = title.split(|c: char| !c.is_alphanumeric());
    let (codes, words): (Vec<_>, Vec<_>) = words.partition(|word| Currency::known(word).is_some());
    let sign = || title.chars().find_map(Currency::sign);
    (letters(&words.concat()), codes.first().and_then(|code| Currency::known(code)).or_else(sign))
}

/// Whether one slip of the fingers, or two in a long name, can make one from the other.
fn is_near(name: &str, spelling: &str) -> bool {
    let slips = match spelling.len() {
        ..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    is_within(name.as_bytes(), spelling.as_bytes(), slips)
}

fn is_within(a: &[u8], b: &[u8], slips: usize) -> bool {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    match (&a[same..], &b[same..]) {
        ([], rest) | (rest, []) => rest.len() <= slips,
        _ if slips == 0 => false,
        ([a0, a1, a @ ..], [b0, b1, b @ ..])
            if (a0, a1) == (b1, b0) && is_within(a, b, slips - 1) =>
        {
            true
        }
        (a, b) => {
            [(1, 0), (0, 1), (1, 1)].iter().any(|&(i, j)| is_within(&a[i..], &b[j..], slips - 1))
        }
    }
}
