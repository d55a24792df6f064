//! `whyidle sql`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};

use crate::render::rows::{self, Format};
use crate::render::text::amount;
use crate::say;
use crate::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "\
The views are ledger, timeline, runs, gpu_metrics, causes and views; the recorded tables are in the schema evidence.

Example:
  whyidle sql --data run1 'SELECT cause, sum(gpu_seconds) FROM ledger GROUP BY cause'")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print the rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The query. Without one, the views and their columns are listed
    #[arg(value_name = "SQL", allow_hyphen_values = true)]
    query: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let query = args.query.as_deref().unwrap_or("FROM views");
    // Hyphens are let through for a query that opens with a comment.
    ensure!(
        !query.starts_with('-') || query.contains('\n'),
        "{query} is no flag of `whyidle sql`; see --help"
    );
    let (session, zone) = (args.selection.open()?, args.selection.time_zone()?);
    session.skipped().iter().for_each(|skipped| say(skipped));
    let answer = session.query(query)?;
    let mut out = BufWriter::new(io::stdout().lock());
    match args.format {
        Format::Table if args.query.is_none() => rows::write_listing(&answer, &zone, &mut out)?,
        format => rows::write(&answer, format, &zone, &mut out)?,
    }
    out.flush()?;
    let shows_cost =
        query.to_lowercase().contains("cost") || answer.schema.index_of("cost").is_ok();
    if let Some(hours) = session.unpriced_hours().ok().flatten().filter(|_| shows_cost) {
        say(&format!(
            "{} GPU-hours have no price, so their cost is NULL; give --prices FILE",
            amount(hours)
        ));
    }
    Ok(())
}
