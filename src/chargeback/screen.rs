//! A statement on a terminal: the verdict, the lines, what each paid for, and the next command.

use unicode_width::UnicodeWidthChar;
use whyidle_queries::chargeback::{Amount, Figures, Part};

use super::document::Document;
use super::layout::{self, Grid, Row};
use crate::render::text::{columns, percent, printable, wrapped};

const TITLE_WIDTH: usize = 32;
const LINES_DETAILED: usize = 12;
const PARTS_SHOWN: usize = 12;

pub fn screen(document: &Document, next_command: Option<&str>) -> String {
    let grid = Grid::of(document);
    let next = next_command.iter().map(|command| format!("Next: {}", printable(command)));
    let sections =
        [verdict(document), lines(&grid), details(&grid), footer(document), next.collect()];
    let sections = sections.iter().filter(|lines| !lines.is_empty());
    sections.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn verdict(document: &Document) -> Vec<String> {
    let total = &document.statement.total;
    let shares = layout::shares(total).into_iter().map(|(category, amount, share)| {
        let title = layout::category_title(category);
        match amount.cost() {
            Some(cost) if cost.units() < 0 => format!("{title} {cost}"),
            Some(cost) => format!("{title} {cost} ({})", percent(share)),
            None if total.amount.cost().is_some() => format!("{title} unpriced"),
            None => format!("{title} {}", percent(share)),
        }
    });
    let mut sentence = format!("Cost {}", layout::total(document));
    if total.amount.gpu_hours() > 0.0 {
        sentence += &format!(" for {} GPU-hours", layout::time(&total.amount));
    }
    if document.unpriced_hours > 0.0 {
        sentence += &format!(", {} of them unpriced", layout::hours(document.unpriced_hours));
    }
    if !total.amount.is_empty() {
        sentence += &format!(": {}", shares.collect::<Vec<_>>().join(", "));
    }
    let progress = if document.is_in_progress { ", in progress" } else { "" };
    let mut lines = vec![
        format!("{}, {}{progress}", layout::heading(document), document.period.title()),
        sentence + ".",
    ];
    lines.extend(layout::comparison(document));
    if document.simulated {
        lines.push("SIMULATED: these figures come from a simulated GPU, not from hardware.".into());
    }
    lines.iter().flat_map(|line| wrapped(line, "")).collect()
}

fn lines(grid: &Grid) -> Vec<String> {
    let header = [grid.key.as_str()].into_iter().chain(grid.headings.iter().copied());
    let mut table = vec![header.map(|heading| shortened(&heading.to_uppercase())).collect()];
    let cells = |row: &Row, title: &str| {
        [vec![shortened(&("  ".repeat(row.depth) + title))], row.cells.clone()].concat()
    };
    table.extend(grid.rows.iter().map(|row| cells(row, &row.title)));
    table.extend(grid.total.iter().map(|row| cells(row, "TOTAL")));
    columns(&table, &(1..=grid.headings.len()).collect::<Vec<_>>())
}

/// Keeps both ends, since names often differ only in their last letters.
fn shortened(title: &str) -> String {
    let letters: Vec<_> = printable(title).chars().collect();
    let fitting = |letters: &mut dyn Iterator<Item = &char>, mut room: usize| {
        let fits = |c: &&char| {
            room.checked_sub(c.width().unwrap_or(0)).inspect(|left| room = *left).is_some()
        };
        letters.take_while(fits).count()
    };
    if fitting(&mut letters.iter(), TITLE_WIDTH) == letters.len() {
        return letters.into_iter().collect();
    }
    let head = fitting(&mut letters.iter(), TITLE_WIDTH / 2);
    let tail = fitting(&mut letters.iter().rev(), TITLE_WIDTH / 2 - 1);
    letters[..head].iter().chain(&['…']).chain(&letters[letters.len() - tail..]).collect()
}

/// Each top-level line's parts, in columns that line up throughout, and its largest waste.
fn details(grid: &Grid) -> Vec<String> {
    let tops = grid.rows.iter().filter(|row| row.depth == 0 && !row.figures.amount.is_empty());
    let tops: Vec<_> = tops.collect();
    let shown = &tops[..tops.len().min(LINES_DETAILED)];
    let parts: Vec<_> = shown.iter().map(|row| parts(row.figures)).collect();
    let mut aligned = columns(&parts.concat(), &[1, 2]).into_iter();
    let mut lines = Vec::new();
    for (row, parts) in shown.iter().zip(&parts) {
        lines.push(printable(&row.title).into());
        lines.extend(aligned.by_ref().take(parts.len()));
        if let Some(waste) = &row.figures.largest_waste {
            let advice = waste.advice.as_deref().unwrap_or_default();
            let text = format!("Largest waste: {}. {advice}", layout::waste_title(waste));
            lines.extend(wrapped(&text, "  "));
        }
    }
    if tops.len() > shown.len() {
        lines.push(format!("and {} more; every other --format has them", tops.len() - shown.len()));
    }
    lines
}

fn parts(figures: &Figures) -> Vec<Vec<String>> {
    let cells = |title: &str, amount: &Amount| {
        let time = if amount.gpu_hours() > 0.0 { layout::time(amount) + " h" } else { "".into() };
        vec![format!("  {}", shortened(title)), time, layout::cost(amount)]
    };
    let parts: Vec<_> = figures.parts.iter().filter(|part| !part.amount.is_empty()).collect();
    let mut rows = Vec::new();
    for alike in parts.chunk_by(|a, b| a.category == b.category) {
        let (shown, rest) = alike.split_at(alike.len().min(PARTS_SHOWN));
        rows.extend(shown.iter().map(|part| cells(&layout::part_title(part), &part.amount)));
        if !rest.is_empty() {
            let sum = rest.iter().map(|part: &&Part| part.amount).sum();
            rows.push(cells(&format!("and {} more", rest.len()), &sum));
        }
    }
    rows
}

fn footer(document: &Document) -> Vec<String> {
    let warnings = document.warnings.iter().map(|warning| format!("Warning: {warning}."));
    let facts = document.provenance().into_iter().map(|(name, value)| format!("{name} {value}"));
    let made = format!("Made with: {}.", facts.collect::<Vec<_>>().join("; "));
    warnings.chain([made]).flat_map(|text| wrapped(&text, "")).collect()
}
