//! What the user must hear about one log: each assumption, and each line that was left out.

use crate::render::text::{count, shortened};

#[derive(Default)]
pub struct Notes {
    assumptions: Vec<String>,
    /// Of assumptions that may well be wrong.
    pub warnings: Vec<String>,
    skipped: Vec<Tally>,
    oddities: Vec<Tally>,
}

struct Tally {
    what: &'static str,
    count: u64,
    /// Where the first one is.
    first: String,
}

impl Notes {
    pub fn assume(&mut self, assumption: String) {
        if !self.assumptions.contains(&assumption) {
            self.assumptions.push(assumption);
        }
    }

    pub fn skip(&mut self, reason: &'static str, rows: u64, line: u64, text: &[u8]) {
        tally(&mut self.skipped, reason, rows, || match text {
            [] => format!("line {line}"),
            _ => {
                let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
                format!("line {line}: {}", shortened(&start, 60))
            }
        });
    }

    /// Counts something that happened to rows that were kept.
    pub fn remark(&mut self, what: &'static str, count: u64, first: impl FnOnce() -> String) {
        if count > 0 {
            tally(&mut self.oddities, what, count, first);
        }
    }

    pub fn skipped(&self) -> u64 {
        self.skipped.iter().map(|tally| tally.count).sum()
    }

    /// Each line begins with a line break.
    pub fn skips(&self) -> String {
        let line = |Tally { what, count: rows, first }: &Tally| {
            format!("\n  skipped {}: {what} (first at {first})", count(*rows, "row"))
        };
        self.skipped.iter().map(line).collect()
    }

    pub fn all(&self) -> String {
        let assumptions = self.assumptions.iter().map(|text| format!("\n  assumed: {text}"));
        let oddities = self
            .oddities
            .iter()
            .map(|Tally { what, count, first }| format!("\n  {what}: {count} (first at {first})"));
        let warnings = self.warnings.iter().map(|text| format!("\n  warning: {text}"));
        assumptions.chain(warnings).chain(oddities).collect::<String>() + &self.skips()
    }
}

fn tally(all: &mut Vec<Tally>, what: &'static str, count: u64, first: impl FnOnce() -> String) {
    match all.iter_mut().find(|tally| tally.what == what) {
        Some(tally) => tally.count += count,
        None => all.push(Tally { what, count, first: first() }),
    }
}
