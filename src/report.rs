//! `whyidle report`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use whyidle_pipeline::Timestamp;
use whyidle_queries::Report;

use crate::selection::Selection;
use crate::{render, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Serialize)]
struct Json<'a> {
    start: String,
    end: String,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(args: &Args) -> Result<()> {
    let report = args.selection.open()?.report()?;
    let zone = args.selection.time_zone()?;
    report.warnings.iter().for_each(|warning| say(warning));
    let text = match args.format {
        Format::Table => {
            render::report::screen(&report, &zone, &next_command(&report, &args.selection))
        }
        Format::Json => {
            let time = |us| render::text::iso_time(Timestamp(us).to_jiff(), &zone);
            let (start, end) = (time(report.totals.start_us), time(report.totals.end_us));
            serde_json::to_string_pretty(&Json { start, end, report: &report })? + "\n"
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// A query that shows when the largest finding happened. Where free GPUs outweigh a run's own
/// findings, the report on that run alone.
pub fn next_command(report: &Report, selection: &Selection) -> String {
    let cause = report.findings.first().map_or("busy", |finding| &finding.cause);
    let run = report.findings.iter().find_map(|finding| finding.run.as_deref());
    if let Some(run) = run.filter(|_| cause == "unallocated" && selection.run.is_none()) {
        return format!(
            "whyidle report {} --run {}",
            selection.flags(),
            render::text::shell_word(run)
        );
    }
    format!(
        "whyidle sql {} \"SELECT ts, resource, sum(gpu_seconds) FROM ledger WHERE cause = '{cause}' GROUP BY ALL ORDER BY ts\"",
        selection.flags()
    )
}
