//! `whyidle marks`.

pub mod screen;

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;
use whyidle_queries::marks::{Mark, Marks};

use crate::advise::words::some_of;
use crate::render::cell::Cell;
use crate::render::report::SIMULATED;
use crate::render::rows::{Format, write_cells};
use crate::render::text::amount;
use crate::say;
use crate::selection::Selection;
use crate::selection::runs::Chosen;

#[derive(clap::Args)]
#[command(after_help = "\
Time counts for the innermost mark, beside the cause that was measured. With --run, only that run's own time counts.
The views `marks` and `marked_time` have each mark and each second. `whyidle mark` sends marks.

Example:
  whyidle marks --data run1 --under epoch")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Only the time in which this mark held, divided by the marks inside it
    #[arg(long, value_name = "MARK")]
    under: Option<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Json<'a> {
    under: Option<&'a str>,
    #[serde(flatten)]
    marks: &'a Marks,
}

pub fn run(args: &Args) -> Result<()> {
    let (selection, session) = Chosen::open(&args.selection)?.on_gpu()?;
    let (run, under) = (selection.run.as_deref(), args.under.as_deref());
    let found = session.marks(run, under)?;
    if let Some(under) = under.filter(|_| found.marks.is_empty()) {
        let all = session.marks(run, None)?.marks.into_iter();
        let names: Vec<_> = all.filter_map(|mark| mark.figures.mark).collect();
        ensure!(!names.is_empty(), "there is no mark \"{under}\": the selection has no marks");
        bail!("there is no mark \"{under}\"; the selection has {}", some_of(&names));
    }
    found.warnings.iter().for_each(|warning| say(warning));
    let text = match args.format {
        Format::Table => screen::screen(&found, under, &selection),
        Format::Json => crate::render::json::pretty(&Json { under, marks: &found })?,
        Format::Csv => return write_csv(&found),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// The JSON keys as columns, with the causes as a JSON list.
fn write_csv(found: &Marks) -> Result<()> {
    const COLUMNS: &str = "mark spans moments seconds gpu_seconds busy_seconds idle_seconds \
        unobserved_seconds inclusive_gpu_seconds cost idle_cost unpriced_hours causes";
    if found.totals.simulated {
        say(SIMULATED);
    }
    if found.totals.unpriced_hours > 0.0 {
        let hours = amount(found.totals.unpriced_hours);
        say(&format!("{hours} GPU-hours have no price; give --prices FILE"));
    }
    let cells = |mark: &Mark| {
        let row = serde_json::to_value(mark)?;
        let cell = |column| match &row[column] {
            Value::Null => Cell::Null,
            Value::Number(number) => Cell::Exact(number.to_string()),
            Value::String(text) => Cell::Text(text.clone()),
            list => Cell::Text(list.to_string()),
        };
        Ok(COLUMNS.split(' ').map(cell).collect())
    };
    let names = COLUMNS.split(' ').map(String::from);
    write_cells(names, found.marks.iter().map(cells), &mut io::stdout().lock())
}
