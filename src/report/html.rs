//! The report as one HTML file. The template escapes every value, and the page's policy lets it run
//! only its own script and load nothing.

use anyhow::Result;
use askama::Template;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::causes::{FAMILIES, in_plain_words};
use super::document::{Document, METHOD};
use super::table::{Cell, Kind, Table};
use super::timeline::Embedded;
use super::words::counted;
use crate::render::text::percent;

/// The rest of a table is folded away.
const ROWS_SHOWN: usize = 12;

const LIBRARY_STYLE: &str = include_str!("../../vendor/uplot/uPlot.min.css");
const SCRIPT: &str = concat!(
    "/* uPlot\n",
    include_str!("../../vendor/uplot/LICENSE"),
    "*/\n",
    include_str!("../../vendor/uplot/uPlot.iife.min.js"),
    "\n(() => {\n'use strict';\n",
    include_str!("../../templates/report/data.js"),
    include_str!("../../templates/report/clock.js"),
    include_str!("../../templates/report/view.js"),
    include_str!("../../templates/report/paint.js"),
    include_str!("../../templates/report/tooltip.js"),
    include_str!("../../templates/report/chart.js"),
    include_str!("../../templates/report/lanes.js"),
    include_str!("../../templates/report/detail.js"),
    include_str!("../../templates/report/main.js"),
    "})();\n",
);

#[derive(Template)]
#[template(path = "report/report.html")]
struct Page<'a> {
    document: &'a Document,
    timeline: &'a Embedded,
    script: String,
    script_hash: String,
}

pub fn page(document: &Document, timeline: &Embedded) -> Result<String> {
    // A browser hashes the script without the carriage returns that a checkout may have added.
    let script = SCRIPT.replace('\r', "");
    let script_hash = BASE64_STANDARD.encode(Sha256::digest(&script));
    Ok(Page { document, timeline, script, script_hash }.render()? + "\n")
}

fn class(kind: &Kind) -> &'static str {
    match kind {
        Kind::Text | Kind::Special => "text",
        Kind::Number | Kind::Cost => "number",
        Kind::Bar => "mix",
    }
}

/// The rows that are shown at once, and those that are folded. A few more are not worth a fold.
fn halves(table: &Table) -> (&[Vec<Cell>], &[Vec<Cell>]) {
    let is_long = table.rows.len() > ROWS_SHOWN + 4 && table.id != "causes";
    table.rows.split_at(if is_long { ROWS_SHOWN } else { table.rows.len() })
}

fn more_rows(count: usize) -> String {
    counted(count, "more row")
}

/// The parts of a bar that are wide enough for a place in its legend.
fn labelled(mix: &[(String, f64)]) -> Vec<(&String, String)> {
    let wide = mix.iter().filter(|(_, share)| *share >= 0.005);
    wide.map(|(cause, share)| (cause, percent(*share))).collect()
}

/// Our own prose in pieces, each with whether it stood in backquotes.
fn pieces(prose: &str) -> Vec<(&str, bool)> {
    prose.split('`').zip([false, true].into_iter().cycle()).collect()
}

/// The families, with only the causes that occur.
fn families(document: &Document) -> Vec<(&'static str, Vec<&'static str>)> {
    let occurs = |cause: &&str| document.causes.iter().any(|it| it == cause);
    let families = FAMILIES.iter().map(|(name, all)| (*name, all.iter().copied().filter(occurs)));
    let families = families.map(|(name, causes)| (name, causes.collect::<Vec<_>>()));
    families.filter(|(_, causes)| !causes.is_empty()).collect()
}
