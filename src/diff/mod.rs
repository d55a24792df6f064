//! `whyidle diff`.

mod figures;
mod name;
mod screen;
mod sheet;
mod target;
mod verdict;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use whyidle_queries::diff::Side;

use self::figures::Figures;
use self::target::{About, Kind, Target};
use crate::render::rows::Format;
use crate::say;
use crate::selection::{Selection, optional_data};

#[derive(clap::Args)]
#[command(
    mut_arg("data", optional_data),
    after_help = "\
Each of A and B is one of:
  a run      its id, the start of its id, a workload (its latest run), or last.
             One that held no GPU stands for the model server that it called
  a period   2026-03-01, 2026-W10, 2026-03, today, yesterday, this-week, last-week, this-month, last-month,
             or START..END with the times that --since takes; END is not included
  a DATA     a folder or URL, all of which is read; two of these need no --data

Examples:
  whyidle diff before/ after/
  whyidle diff --data DATA 20260301T0912 20260302T1040
  whyidle diff --data DATA --prices prices.csv --workload chat last-week this-week"
)]
pub struct Args {
    /// What to compare with: a run, a period, or a DATA folder or URL
    #[arg(value_name = "A")]
    a: String,
    /// The same for the other side. Changes are from A to B
    #[arg(value_name = "B")]
    b: String,
    /// Only the time of this workload
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Only the time of this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// B's own price file or bill, in place of --prices and --bill
    #[arg(long, value_name = "FILE")]
    prices_b: Option<PathBuf>,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Comparison {
    verdict: Vec<String>,
    a: About,
    b: About,
    #[serde(flatten)]
    figures: Figures,
    warnings: Vec<String>,
    #[serde(skip)]
    by_share: bool,
}

impl Comparison {
    fn sides(&self) -> [&About; 2] {
        [&self.a, &self.b]
    }
}

pub fn run(args: &Args) -> Result<()> {
    let zone = args.selection.time_zone()?;
    let mut of_b = args.selection.clone();
    if args.prices_b.is_some() {
        (of_b.prices, of_b.bill) = (args.prices_b.clone(), None);
    }
    let mut runs = None;
    let a = Target::find(&args.a, &args.selection, &mut runs).context("A")?;
    let b = Target::find(&args.b, &of_b, &mut runs).context("B")?;
    drop(runs);
    let read = |target: &Target| target.read(args.workload.as_deref(), args.team.as_deref());
    let sides = [read(&a).context("A")?, read(&b).context("B")?];
    // The length of a period, and the number of runs in a folder, are the user's choice.
    let kinds = [a.kind, b.kind];
    let by_share = kinds.contains(&Kind::Period)
        || (kinds.contains(&Kind::Data) && sides[0].totals.runs != sides[1].totals.runs);
    let figures = Figures::new(sides.each_ref(), by_share);
    let currencies =
        sides.each_ref().map(|it| it.currency().map(|it| format!(" {it}")).unwrap_or_default());
    let comparison = Comparison {
        verdict: verdict::verdict(&figures, &currencies, by_share),
        a: a.about(&sides[0], &zone),
        b: b.about(&sides[1], &zone),
        figures,
        by_share,
        warnings: warnings([&a, &b], &sides),
    };
    comparison.warnings.iter().for_each(|warning| say(warning));
    let text = match args.format {
        Format::Table => screen::screen(&comparison, &b.next_command),
        Format::Csv => sheet::tidy(&comparison)?,
        Format::Json => crate::render::json::pretty(&comparison)?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn warnings([a, b]: [&Target; 2], sides: &[Side; 2]) -> Vec<String> {
    let [of_a, of_b] = sides.each_ref().map(|side| &side.warnings);
    let of_a_or_both =
        of_a.iter().map(|it| if of_b.contains(it) { it.clone() } else { format!("A: {it}") });
    let only_of_b = of_b.iter().filter(|it| !of_a.contains(it)).map(|it| format!("B: {it}"));
    let mut warnings: Vec<_> = of_a_or_both.chain(only_of_b).collect();
    if a.selection.flags() == b.selection.flags() {
        warnings.push("A and B are the same".into());
    }
    let [in_a, in_b] = sides.each_ref().map(Side::currency);
    let are_priced = sides.iter().all(|side| side.totals.cost.is_some());
    match (&in_a, &in_b) {
        (Some(in_a), Some(in_b)) if !sides[0].shares_currency_with(&sides[1]) => {
            warnings
                .push(format!("A is priced in {in_a} and B in {in_b}, so costs are not compared"));
        }
        (Some(named), None) | (None, Some(named)) if are_priced => {
            warnings.push(format!(
                "one side's prices name no currency; they are taken to be in {named}"
            ));
        }
        _ => {}
    }
    warnings
}
