//! Reads a small CSV file as people and spreadsheets save it. Problems are sentences without the
//! file's name, which the caller adds.

mod amount;
mod dates;
mod header;

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::Read;
use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use sha2::{Digest, Sha256};

pub use self::amount::{Amount, Currency};
pub use self::dates::{Calendar, Validity};
pub use self::header::{Column, Header, VALID_FROM, VALID_TO, letters};

pub const MAX_BYTES: u64 = 4 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub struct Sheet {
    pub header: Header,
    /// A file with semicolons comes from a place where the comma is the decimal mark.
    pub comma_is_decimal: bool,
    records: Vec<(u32, Vec<String>)>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u32,
    header: &'a Header,
    cells: &'a [String],
}

/// The text of a file, or of a pipe. `what` is such as "a price file".
pub fn read(path: &Path, what: &str) -> Result<String, String> {
    let bytes =
        head(path, MAX_BYTES + 1).map_err(|error| format!("{error}; give {what} as CSV"))?;
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("it is a workbook or a ZIP archive; save the sheet as CSV".into());
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{what} may have at most 4 MiB"));
    }
    Ok(decode(&bytes))
}

pub fn head(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// By its byte order mark; else UTF-8; else what Excel saves on Western Windows.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = if is_malformed { WINDOWS_1252.decode(bytes).0 } else { text };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub fn yes_or_no(cell: &str) -> Option<bool> {
    match cell.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" | "x" | "wahr" | "ja" | "vrai" | "oui" | "verdadero"
        | "verdadeiro" | "vero" | "waar" => Some(true),
        "false" | "no" | "n" | "0" | "falsch" | "nein" | "faux" | "non" | "falso" | "onwaar" => {
            Some(false)
        }
        _ => None,
    }
}

/// Whether a cell is empty, or is one of the ways in which programs write that.
pub fn is_blank(cell: &str) -> bool {
    ["", "-", "null", "n/a", "\\N"].iter().any(|it| it.eq_ignore_ascii_case(cell))
}

/// Without the mark that keeps a spreadsheet from running a cell, which whyidle writes too.
pub fn unmarked(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(cell)
}

/// Stands for what a file says, however it was saved and in whatever order.
pub fn fingerprint(facts: impl IntoIterator<Item = String>) -> String {
    let mut facts: Vec<_> = facts.into_iter().collect();
    facts.sort();
    Sha256::digest(facts.join("\n"))[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Sheet {
    /// `None` if no row is a header. The right delimiter is the one under which one appears, and
    /// the rows above it are titles.
    pub fn parse(
        text: &str,
        columns: &[Column],
        is_header: impl Fn(&Header) -> bool,
    ) -> Result<Option<Self>, String> {
        let found = DELIMITERS.iter().find_map(|&delimiter| {
            let mut records = records(text, delimiter);
            let mut headers =
                records.by_ref().map(|(line, _, cells)| Header::of(line, cells, columns));
            Some((headers.find(&is_header)?, records, delimiter))
        });
        let Some((header, rest, delimiter)) = found else { return Ok(None) };
        let mut records = Vec::new();
        for (line, raw, cells) in rest {
            if cells.iter().any(|cell| cell.contains('\n')) && raw.matches('"').count() % 2 == 1 {
                return Err(format!(
                    "line {line}: a quotation mark is never closed; close or remove it"
                ));
            }
            let is_comment = cells.first().is_some_and(|cell| is_comment(cell));
            let is_title = |(cell, title): (&String, &String)| letters(cell) == letters(title);
            let is_header_again =
                cells.len() >= header.width && cells.iter().zip(&header.titles).all(is_title);
            if is_comment || cells.iter().all(String::is_empty) || is_header_again {
                continue;
            }
            if cells.iter().skip(header.width).any(|cell| !cell.is_empty()) {
                return Err(format!(
                    "line {line}: it has more cells than the header; quote a value that has a comma"
                ));
            }
            records.push((line, cells));
        }
        Ok(Some(Self { header, comma_is_decimal: delimiter == b';', records }))
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.records.iter().map(|(line, cells)| Row { line: *line, header: &self.header, cells })
    }

    /// Reads each row, and names the line of the first that is wrong.
    pub fn each<T>(
        &self,
        mut read: impl FnMut(Row) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let at = |row: Row| read(row).map_err(|problem| format!("line {}: {problem}", row.line));
        self.rows().map(at).collect()
    }

    /// A title such as `basis` or `from` may head notes. It does if none of its cells `is_meant`.
    pub fn ignore_notes(&mut self, column: &str, is_meant: impl Fn(&str) -> bool) {
        let cells: Vec<_> = self.rows().filter_map(|row| row.pattern(column)).collect();
        if !cells.is_empty() && !cells.iter().any(|cell| is_meant(cell)) {
            self.header.ignore(column);
        }
    }

    /// Without `column`, warns of each ignored one that has a cell which `belongs` there.
    pub fn look_for(&mut self, column: &str, belongs: impl Fn(&str) -> bool) {
        if self.header.has(column) {
            return;
        }
        for (_, cells) in &self.records {
            for (index, _) in cells.iter().enumerate().filter(|(_, cell)| belongs(cell)) {
                self.header.suspect(index, column);
            }
        }
    }

    /// Settles where each row ends, among those that select the same.
    pub fn hand_over<'a, Selects: Eq + Hash>(
        &self,
        rows: impl Iterator<Item = (Selects, &'a mut Validity)>,
    ) {
        let mut histories = HashMap::<_, Vec<_>>::new();
        rows.for_each(|(selects, validity)| histories.entry(selects).or_default().push(validity));
        for history in histories.into_values() {
            dates::hand_over(history, self.header.has(VALID_TO.0));
        }
    }

    /// How the dates in these columns are written.
    pub fn calendar(&self, columns: [&str; 2]) -> Calendar {
        Calendar::of(self.rows().flat_map(|row| columns.map(|column| row.get(column))).flatten())
    }
}

impl<'a> Row<'a> {
    /// `None` for an empty cell, and for the ways in which programs write one.
    pub fn get(self, column: &str) -> Option<&'a str> {
        let cell = self.cells.get(self.header.position(column)?)?.as_str();
        (!is_blank(cell)).then(|| unmarked(cell))
    }

    /// In the order of the header's titles.
    pub fn cells(self) -> &'a [String] {
        self.cells
    }

    /// A cell that selects; `None` if it selects everything.
    pub fn pattern(self, column: &str) -> Option<String> {
        self.get(column).filter(|cell| cell.contains(|c| c != '*')).map(str::to_lowercase)
    }

    pub fn cell_count(self) -> usize {
        self.cells.len()
    }
}

/// A spreadsheet's `#N/A`, `#DIV/0!` or `#NAME?` is a cell that went wrong, in a row that counts.
fn is_comment(first_cell: &str) -> bool {
    let Some(rest) = first_cell.strip_prefix('#') else { return false };
    let is_shouted = !rest.contains(|c: char| c.is_lowercase() || c.is_whitespace());
    !(is_shouted && (rest.ends_with(['!', '?']) || ["N/A", "NV"].contains(&rest)))
}

/// The rows, each with its line number, its text and its trimmed cells.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u32, &str, Vec<String>)> {
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = format.from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let (mut record, start) = (csv::StringRecord::new(), reader.position().clone());
        reader.read_record(&mut record).ok()?.then_some(())?;
        let raw = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        // A record's position is before any blank lines that lead up to it.
        let blank_lines = raw.bytes().take_while(|byte| *byte == b'\n').count();
        let is_padding = |c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}');
        let cells = record.iter().map(|cell| cell.trim_matches(is_padding).to_owned());
        Some((start.line() as u32 + blank_lines as u32, raw, cells.collect()))
    })
}
