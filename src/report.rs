//! `whyidle report`.

mod axis;
mod breakdown;
mod causes;
mod destination;
mod details;
mod document;
mod heat;
mod html;
mod markdown;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::explain::STALL;
use whyidle_queries::overview::Overview;
use whyidle_queries::{Need, Report, Session};

use self::destination::Destination;
use self::document::Document;
use self::timeline::Plan;
use crate::selection::Selection;
use crate::{render, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  whyidle report --data DATA --prices prices.csv --since 7d --tz Europe/Paris --html week.html
  whyidle report --data DATA --format markdown > report.md")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also write one HTML file that needs no network, with costs by team and a timeline of each GPU;
    /// `-` prints it instead
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Serialize)]
struct Json<'a> {
    start: String,
    end: String,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(args: &Args) -> Result<()> {
    let destination = args.html.as_deref().map(Destination::check).transpose()?;
    let is_plain = destination.is_none() && !matches!(args.format, Format::Markdown);
    let need = if is_plain { Need::REPORT } else { Need::OVERVIEW };
    let session = args.selection.needing(need).open()?;
    let report = session.report()?;
    let zone = args.selection.time_zone()?;
    report.warnings.iter().for_each(|warning| say(warning));
    let is_markdown = matches!(args.format, Format::Markdown);
    let overview = if is_markdown || destination.is_some() {
        session.overview(breakdown::MAX_GROUPS, details::MAX_ROWS)?
    } else {
        Overview::default()
    };
    if let Some(destination) = destination {
        let page = page_of(&session, &report, &overview, &args.selection)?;
        if destination.is_stdout() {
            return Ok(io::stdout().write_all(page.as_bytes())?);
        }
        destination.write(&page)?;
    }
    let text = match args.format {
        Format::Markdown => {
            markdown::text(&Document::new(&report, &overview, &args.selection, &zone))
        }
        Format::Table => {
            let next = next_step(&report, &args.selection, !session.can_read_evidence());
            render::report::screen(&report, &zone, &next)
        }
        Format::Json => {
            let time = |us| render::text::iso_time(Timestamp(us).to_jiff(), &zone);
            let (start, end) = (time(report.totals.start_us), time(report.totals.end_us));
            render::json::pretty(&Json { start, end, report: &report })?
        }
    };
    session.abandon();
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// What `--html` writes. `selection` is that of the session.
pub fn page(session: &Session, selection: &Selection) -> Result<String> {
    let report = session.report()?;
    let overview = session.overview(breakdown::MAX_GROUPS, details::MAX_ROWS)?;
    page_of(session, &report, &overview, selection)
}

fn page_of(
    session: &Session,
    report: &Report,
    overview: &Overview,
    selection: &Selection,
) -> Result<String> {
    let zone = selection.time_zone()?;
    let plan = Plan::new(report, overview, &zone, if session.can_read_evidence() { 1 } else { 60 });
    // Stored ledgers have minutes, and a short time is drawn more finely.
    if plan.grid.step_seconds < 60 && !session.answers(Need::EVIDENCE) {
        return page(&selection.needing(Need::EVIDENCE).open()?, selection);
    }
    let timeline = plan.embed(&session.overview_timeline(&plan.grid)?)?;
    html::page(&Document::new(report, overview, selection, &zone), &timeline)
}

/// A query that shows when the largest finding happened. Where free GPUs outweigh a run's own
/// findings, the report on that run alone.
pub fn next_command(report: &Report, selection: &Selection) -> String {
    let cause = report.findings.first().map_or("busy", |finding| &finding.cause);
    if cause == STALL {
        return format!("whyidle explain {}", selection.flags());
    }
    let run = report.findings.iter().find_map(|finding| finding.run.as_deref());
    if let Some(run) = run.filter(|_| cause == "unallocated" && selection.run.is_none()) {
        return format!(
            "whyidle report {} --run {}",
            selection.flags(),
            render::text::shell_word(run)
        );
    }
    next_query(report, selection)
}

fn next_step(report: &Report, selection: &Selection, lacks_evidence: bool) -> String {
    if lacks_evidence { next_query(report, selection) } else { next_command(report, selection) }
}

/// The one that stored ledgers can answer.
fn next_query(report: &Report, selection: &Selection) -> String {
    let mut causes = report.findings.iter().map(|finding| finding.cause.as_str());
    let cause = causes.find(|cause| *cause != STALL).unwrap_or("busy");
    // Imports tend to be months long.
    let (time, order) =
        if report.has_imports() { ("ts::DATE AS day", "day") } else { ("ts", "ts") };
    format!(
        "whyidle sql {} \"SELECT {time}, resource, sum(gpu_seconds) FROM ledger WHERE cause = '{cause}' GROUP BY ALL ORDER BY {order}\"",
        selection.flags()
    )
}
