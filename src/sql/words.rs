//! What the line editor knows: when a statement is whole, and the words that Tab completes.

use std::collections::BTreeSet;

use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use super::examples;
use super::prompt::{COMMANDS, is_command};
use super::statements::{is_complete, is_in_word};
use crate::render::text::printable;

/// Each view's name, description and columns.
pub struct Words(pub Vec<[String; 3]>);

impl Words {
    /// Where the word before the cursor begins, and what it could be.
    fn candidates(&self, line: &str, cursor: usize) -> (usize, Vec<String>) {
        let is_dotted = line.starts_with('.');
        let is_part = |c| is_in_word(c) || c == '.' || (is_dotted && c == '-');
        let before = line[..cursor].trim_end_matches(is_part);
        let word = line[before.len()..cursor].to_lowercase();
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let views = || self.0.iter().map(|[name, ..]| name.as_str());
        let (skipped, known): (_, Vec<&str>) = match previous.as_str() {
            "" if is_dotted => (0, COMMANDS.iter().map(|[name, ..]| *name).collect()),
            ".example" => (0, examples::ALL.iter().map(|example| example.name).collect()),
            ".format" => (0, vec!["table", "csv", "json"]),
            ".views" | "from" | "join" | "describe" | "summarize" => (0, views().collect()),
            // After a view's name or alias and a dot comes a column.
            _ => (word.rfind('.').map_or(0, |dot| dot + 1), self.columns_for(line)),
        };
        let fits = |it: &&str| it.starts_with(&word[skipped..]) && printable(it) == *it;
        let found: BTreeSet<_> = known.into_iter().filter(fits).map(String::from).collect();
        let typed = &line[before.len()..cursor];
        let start = if skipped > 0 { typed.rfind('.').map_or(0, |dot| dot + 1) } else { 0 };
        (before.len() + start, found.into_iter().collect())
    }

    /// Those of the views that the statement names; until it names one, of all but the evidence.
    fn columns_for(&self, line: &str) -> Vec<&str> {
        let line = line.to_lowercase();
        let words: BTreeSet<_> = line.split(|c| !is_in_word(c) && c != '.').collect();
        let mut views: Vec<_> =
            self.0.iter().filter(|[name, ..]| words.contains(&**name)).collect();
        if views.is_empty() {
            views.extend(self.0.iter().filter(|[name, ..]| !name.contains('.')));
        }
        views.into_iter().flat_map(|[.., columns]| columns.split(", ")).collect()
    }
}

impl Completer for Words {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.candidates(line, cursor))
    }
}

impl Validator for Words {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = is_command(context.input()) || is_complete(context.input());
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Words {
    type Hint = String;
}

impl Highlighter for Words {}

impl Helper for Words {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tab_offers_what_fits_the_place() {
        let views = [
            ("ledger", "cause, cost, gpu_seconds, c\x1b[2J"),
            ("events", "count, kind"),
            ("evidence.gpus", "cores"),
        ];
        let words = Words(views.map(|(name, columns)| [name, "", columns].map(Into::into)).into());
        for (typed, start, expected) in [
            ("SELECT * FROM ev|", 14, &["events", "evidence.gpus"][..]),
            ("from evidence.|", 5, &["evidence.gpus"]),
            ("SELECT CO|", 7, &["cost", "count"]),
            ("SELECT 'é', sum(l.c|) FROM ledger l", 19, &["cause", "cost"]),
            (".exam|", 0, &[".example", ".examples"]),
            (".example idle-c|", 9, &["idle-causes"]),
        ] {
            let (at, found) = words.candidates(&typed.replace('|', ""), typed.find('|').unwrap());
            assert_eq!((at, found), (start, expected.iter().map(|it| it.to_string()).collect()));
        }
    }
}
