//! `whyidle pull`.

mod columns;
mod contents;
pub mod manifest;
mod pseudonyms;
mod target;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use whyidle_pipeline::Data;
use whyidle_queries::Session;

use self::contents::Contents;
use self::manifest::{BILL, Manifest, PRICES, TEAMS};
use self::pseudonyms::Pseudonyms;
use self::target::Target;
use crate::render::text::{count, paragraphs, printable, shell_word, wrapped};
use crate::say;
use crate::selection::Selection;
use crate::selection::runs::Chosen;
use crate::selection::time::parse_moment;

const AROUND: SignedDuration = SignedDuration::from_mins(30);

#[derive(clap::Args)]
#[command(after_help = "\
The folder is itself a DATA. Read with no flags, it gives the ledger and costs of that time.

Examples:
  whyidle pull --data s3://bucket/gpus --prices prices.csv --at 'last tuesday 03:12' --around 30m --out incident
  whyidle pull --data DATA --run last --redact --out for-support")]
pub struct Args {
    /// The middle of the time to pull, in place of --since and --until
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    at: Option<String>,
    /// How much before and after --at, such as 90s, 30m or 2h [default: 30m]
    #[arg(long, value_name = "LENGTH", requires = "at", value_parser = parse_length, allow_hyphen_values = true)]
    around: Option<SignedDuration>,
    /// The folder to make. It must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace hosts, peers, mounts and names with pseudonyms
    #[arg(long)]
    redact: bool,
    /// Where to list what each pseudonym stands for, outside the folder [default: DIR.pseudonyms.csv]
    #[arg(long, value_name = "FILE", requires = "redact")]
    pseudonyms: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<()> {
    let target = Target::new(&args.out, args.redact.then_some(args.pseudonyms.as_deref()))?;
    let (zone, now) = (args.selection.time_zone()?, Timestamp::now());
    let at = args.at.as_deref().map(|text| parse_moment(text, &zone, now)).transpose();
    let at = at.context("--at")?;
    let (selection, session) = args.open(at)?;
    session.skipped().iter().chain(session.warnings()).for_each(|warning| say(warning));

    let earlier = Manifest::of(&selection.data)?.unwrap_or_default();
    let mut manifest = Manifest {
        whyidle_pull: manifest::FORMAT,
        whyidle_version: env!("CARGO_PKG_VERSION").into(),
        pulled_at: Timestamp::from_second(now.as_second())?.to_string(),
        source: Some(Data::parse(&selection.data)?.to_string()),
        redacted: earlier.redacted,
        at: at.map(|at| at.to_string()),
        since: selection.since.clone(),
        until: selection.until.clone(),
        cluster: selection.cluster.clone(),
        host: selection.host.clone(),
        run: selection.run.clone(),
        basis: selection.basis.clone(),
        team_labels: selection.team_labels().map(Into::into).collect(),
        treat: selection.treat.iter().flatten().map(ToString::to_string).collect(),
        unreadable: [&earlier.unreadable, session.skipped()].concat(),
        ..Manifest::default()
    };
    // Its checksums would otherwise vouch for the damage.
    if earlier.whyidle_pull > 0 {
        let damage = earlier.check(&selection.data)?.damage();
        manifest.unreadable.extend(damage.map(|it| format!("the source was damaged: {it}")));
    }
    if session.has_bill() {
        manifest.bill_cost = Some(format!("{:?}", selection.bill_cost()?).to_lowercase());
    }

    let (pull, draft) = (session.pull()?, target.begin()?);
    let pseudonyms = args.redact.then(|| Pseudonyms::new(pull.recording_ids()?)).transpose()?;
    let mut contents = Contents { pull: &pull, folder: draft.path(), pseudonyms };
    let hosts = contents.write(&selection, &mut manifest).with_context(|| target.cannot_write())?;
    let pseudonyms = contents.pseudonyms.map(|names| names.to_csv()).transpose()?;
    target.finish(draft, pseudonyms)?;
    Ok(io::stdout().write_all(args.summary(&manifest, hosts, &target)?.as_bytes())?)
}

impl Args {
    /// The selection comes back with the run's id, and with times that mean the same tomorrow.
    fn open(&self, at: Option<Timestamp>) -> Result<(Selection, Session)> {
        let mut selection = self.selection.clone();
        let around = self.around.unwrap_or(AROUND);
        let range = match at {
            Some(at) => [at.saturating_sub(around)?, at.saturating_add(around)?].map(Some),
            None => selection.range()?,
        };
        [selection.since, selection.until] = range.map(|time| Some(time?.to_string()));
        let opened = Chosen::open(&selection.settled()?).and_then(Chosen::on_gpu);
        let (mut selection, session) = opened.map_err(|error| self.explain(error, &selection))?;
        if selection.run.is_none() || (selection.since.is_some() && selection.until.is_some()) {
            return Ok((selection, session));
        }
        let [start, end] = session.recorded_period()?.map(|time| time.to_jiff().to_string());
        selection.since.get_or_insert(start);
        selection.until.get_or_insert(end);
        let session = selection.open()?;
        Ok((selection, session))
    }

    fn explain(&self, error: anyhow::Error, asked: &Selection) -> anyhow::Error {
        let is_empty = error.downcast_ref().is_some_and(whyidle_queries::Error::is_empty_selection);
        let (Some(since), Some(until), true) = (&asked.since, &asked.until, is_empty) else {
            return error;
        };
        let all =
            Selection { data: asked.data.clone(), tz: asked.tz.clone(), ..Selection::default() };
        anyhow::anyhow!(
            "nothing that was asked for was recorded from {since} to {until}; `whyidle info {}` shows what was",
            all.flags()
        )
    }

    fn summary(&self, manifest: &Manifest, hosts: usize, target: &Target) -> Result<String> {
        let out = shell_word(&self.out.to_string_lossy());
        let bytes = HumanBytes(manifest.files.iter().map(|file| file.bytes).sum());
        let verdict = format!(
            "Pulled {} into {out}, for the time {}.",
            count(hosts, "host"),
            manifest.window_in_words(&self.selection.time_zone()?)?
        );
        let sheets: Vec<_> =
            [PRICES, BILL, TEAMS].into_iter().filter(|name| manifest.lists(name)).collect();
        let mut notes = vec![format!(
            "{}, {bytes}{}.",
            count(manifest.files.len(), "file"),
            if sheets.is_empty() { String::new() } else { format!(", with {}", sheets.join(", ")) }
        )];
        if !manifest.lists(PRICES) && !manifest.lists(BILL) {
            notes.push("It has no prices but those that were recorded; --prices adds them.".into());
        }
        if manifest.since.is_some() || manifest.until.is_some() {
            notes.push(
                "It has those hosts' whole UTC days, since the rules look back and ahead.".into(),
            );
        }
        notes.extend(target.pseudonyms.as_ref().map(|path| {
            format!(
                "Names are pseudonyms. {} maps them back: do not send it along.",
                path.display()
            )
        }));
        let tz = self.selection.tz.as_ref().map(|tz| format!(" --tz {}", shell_word(tz)));
        let next = match &manifest.at {
            Some(at) => format!("Next: whyidle explain --data {out} --at {at}"),
            None => format!("Next: whyidle report --data {out}"),
        } + &tz.unwrap_or_default();
        let notes = notes.iter().flat_map(|note| wrapped(note, "  "));
        let lines = wrapped(&verdict, "").into_iter().chain(notes).collect();
        Ok(paragraphs(&[lines, vec![printable(&next).into()]]))
    }
}

fn parse_length(text: &str) -> Result<SignedDuration> {
    let span = text.parse::<Span>().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let length = length.context("give a length of time with its unit, such as 90s, 30m or 2h")?;
    ensure!(length.is_positive(), "it must be more than nothing");
    Ok(length)
}
