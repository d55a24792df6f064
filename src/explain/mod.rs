//! `whyidle explain`.

mod clock;
mod doubts;
mod incident;
mod screen;
mod search;
mod story;

use std::io::{self, Write};

use anyhow::Result;

use self::clock::Clock;
use self::search::Search;
use self::story::Story;
use crate::pull::manifest::Manifest;
use crate::render::{TableOrJson, json};
use crate::say;
use crate::selection::Selection;
use crate::selection::time::whole_day;

#[derive(clap::Args)]
#[command(after_help = "\
TIME is in UTC unless it names a zone, or --tz does.

Examples:
  whyidle explain --data run1                       the costliest episode
  whyidle explain --data s3://bucket/gpus --at 'last tuesday 03:12' --tz local")]
pub struct Args {
    /// When it happened: 03:12, 'yesterday 14:00', '2026-03-03 03:12' or @1766700000 [default: a pulled folder's own, else the costliest episode]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
    /// Also print the queries, for `whyidle sql`
    #[arg(long)]
    show_sql: bool,
}

impl Args {
    fn search(&self, clock: &Clock) -> Result<Search> {
        let selection = &self.selection;
        let is_narrowed = selection.since.is_some() || selection.until.is_some();
        let pulled_for =
            Manifest::of(&selection.data)?.and_then(|it| it.at).filter(|_| !is_narrowed);
        let Some(at) = self.at.clone().or(pulled_for) else { return Search::everywhere(selection) };
        let Some([start, end]) = whole_day(&at, &clock.zone, jiff::Timestamp::now()) else {
            return Search::at(&at, selection, clock);
        };
        let [since, until] = selection.range()?;
        let [since, until] =
            [since.map_or(start, |it| it.max(start)), until.map_or(end, |it| it.min(end))]
                .map(|it| Some(it.to_string()));
        say(&format!("{at} has no time of day, so the costliest episode of that day is taken"));
        Search::everywhere(&Selection { since, until, ..selection.clone() })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let clock = Clock::of(&args.selection, args.at.as_deref())?;
    let search = args.search(&clock)?;
    let mut story = Story::of(&search, &clock)?;
    story.warnings.iter().for_each(|warning| say(warning));
    if !args.show_sql {
        story.sql.clear();
    }
    let text = match args.format {
        TableOrJson::Table => screen::screen(&story, &clock, &args.selection),
        TableOrJson::Json => json::pretty(&story)?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
