//! `whyidle job`.

mod json;
pub mod screen;
pub mod servers;
mod story;
mod tables;

use std::io::{self, Write};

use anyhow::{Result, ensure};

pub use self::story::Story;
use crate::render::{self, TableOrJson};
use crate::say;
use crate::selection::Selection;
use crate::selection::runs::Runs;

#[derive(clap::Args)]
#[command(after_help = "\
If the run called a model server on the same host, that server's GPU is shown too, apart from the run's own.

Examples:
  whyidle job --data run1                      the latest run
  whyidle job --data run1 'python train.py'    that workload's latest run")]
pub struct Args {
    /// A run's id, the start of one, a workload's name for its latest run, or last [default: last]
    #[arg(value_name = "RUN")]
    name: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

pub fn run(args: &Args) -> Result<()> {
    let (name, flag) = (args.name.as_deref(), args.selection.run.as_deref());
    ensure!(
        name.zip(flag).is_none_or(|(name, flag)| name == flag),
        "RUN and --run name different runs; give one of them"
    );
    let (runs, run) = Runs::of(&args.selection)?.choose(name.or(flag).unwrap_or("last"))?;
    let story = Story::read(&runs.selection, &runs.session, &run)?;
    story.job.warnings.iter().for_each(|warning| say(warning));
    let zone = args.selection.time_zone()?;
    let text = match args.format {
        TableOrJson::Table => {
            screen::screen(&story, &zone, &screen::next_command(&story, &runs.selection))
        }
        TableOrJson::Json => render::json::pretty(&json::document(&story, &zone))?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
