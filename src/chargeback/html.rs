//! A statement as one HTML file, which runs nothing and loads nothing. The template escapes every value.

use anyhow::Result;
use askama::Template;
use whyidle_queries::chargeback::Figures;

use super::document::Document;
use super::layout::{self, Grid};
use crate::render::text::{percent, printable};

#[derive(Template)]
#[template(path = "chargeback.html")]
struct Page<'a> {
    document: &'a Document,
    heading: String,
    grid: Grid<'a>,
}

/// One colour of a bar.
struct Segment {
    class: &'static str,
    title: &'static str,
    cost: String,
    time: String,
    percent: String,
    width: String,
}

pub fn page(document: &Document) -> Result<String> {
    let page = Page { document, heading: layout::heading(document), grid: Grid::of(document) };
    Ok(page.render()? + "\n")
}

fn segments(figures: &Figures) -> Vec<Segment> {
    let segments = layout::shares(figures).into_iter().map(|(category, amount, share)| Segment {
        class: category.name(),
        title: layout::category_title(category),
        cost: layout::cost(&amount),
        time: layout::time(&amount),
        percent: if share > 0.0 { percent(share) } else { String::new() },
        width: format!("{:.2}", share * 100.0),
    });
    segments.collect()
}
