//! `whyidle sql`.

mod examples;
mod input;
mod prompt;
mod runner;
mod statements;
mod words;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::examples::Example;
use self::runner::Runner;
use crate::render::rows::Format;
use crate::selection::{Selection, optional_data};

#[derive(clap::Args)]
#[command(
    mut_arg("data", |data| optional_data(data).required_unless_present_any(["examples", "show_sql"])),
    group = clap::ArgGroup::new("input").args(["query", "file", "example", "examples"]),
    after_help = "\
The views are ledger, timeline, idle_episodes, runs, gpu_metrics, causes and others, which `FROM views` lists;
the recorded tables are in the schema evidence.

Examples:
  whyidle sql --data run1                      a prompt
  whyidle sql --data run1 'SELECT cause, sum(gpu_seconds) FROM ledger GROUP BY cause'
  whyidle sql --data run1 --file weekly.sql
  whyidle sql --data run1 --example idle-causes"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print the rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Run the statements of this file, and print each one's rows
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Run a named query; can be repeated
    #[arg(long, value_name = "NAME", value_parser = examples::named)]
    example: Vec<&'static Example>,
    /// List the named queries
    #[arg(long)]
    examples: bool,
    /// Print the SQL of --example, and do not run it
    #[arg(long, requires = "example", conflicts_with_all = ["query", "file", "examples"])]
    show_sql: bool,
    /// The query, a FILE.sql, or - for stdin. Without one: a prompt on a terminal, else what is piped in, else the list of views
    #[arg(value_name = "SQL", allow_hyphen_values = true)]
    query: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let (selection, format) = (&args.selection, args.format);
    let chosen: Vec<_> = args.example.iter().map(|example| example.sql).collect();
    match (args.query.as_deref(), args.file.as_deref()) {
        _ if args.examples => examples::list(format, &mut io::stdout().lock()),
        _ if args.show_sql => Ok(io::stdout().write_all(chosen.join("\n").as_bytes())?),
        _ if !chosen.is_empty() => run_script(args, "the examples", &chosen.concat()),
        (Some(word), _) if names_a_file(word) => run_file(args, Path::new(word)),
        (Some(query), _) => {
            // Hyphens are let through for a query that opens with a comment.
            ensure!(
                !query.starts_with('-') || query.contains('\n'),
                "{query} is no flag of `whyidle sql`; see --help"
            );
            let mut runner = Runner::open(selection, format, query)?;
            let answer = runner.session.query(query)?;
            runner.print(query, &answer, io::stdout().lock())
        }
        (_, Some(path)) => run_file(args, path),
        _ if io::stdin().is_terminal() && io::stdout().is_terminal() => {
            prompt::run(selection, format)
        }
        _ => match input::piped()? {
            Some(script) => run_script(args, "stdin", &script),
            None => Runner::open(selection, format, "")?.list_views(None),
        },
    }
}

/// No statement is one word that ends so.
fn names_a_file(text: &str) -> bool {
    let is_word = !text.contains(char::is_whitespace) && !text.starts_with('-');
    text == "-" || (text.ends_with(".sql") && (is_word || Path::new(text).is_file()))
}

fn run_file(args: &Args, path: &Path) -> Result<()> {
    run_script(args, &input::name_of(path), &input::read(path)?)
}

/// It stops at the first statement that fails.
fn run_script(args: &Args, name: &str, script: &str) -> Result<()> {
    let statements = statements::split(script);
    ensure!(!statements.is_empty(), "{name} holds no SQL statement");
    let mut runner = Runner::open(&args.selection, args.format, script)?;
    statements.iter().try_for_each(|statement| {
        let outcome = runner.run(statement, io::stdout().lock());
        outcome.with_context(|| format!("{name}, line {}", statement.line))
    })
}
