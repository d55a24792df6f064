//! `whyidle chargeback`.

mod document;
mod focus;
mod html;
mod layout;
mod notes;
pub mod period;
mod screen;
mod sheet;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use whyidle_queries::Need;
use whyidle_queries::chargeback::{Key, Policy, Statement, Terms, Usage};

use self::document::{Document, Earlier, Order, Source};
use self::period::Period;
use crate::render::text::shell_word;
use crate::say;
use crate::selection::Selection;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  whyidle chargeback --data DATA --prices prices.csv --week last
  whyidle chargeback --data DATA --prices prices.csv --week last --team research --by workload --html research.html")]
pub struct Args {
    /// An ISO week, Monday to Monday in --tz: 2026-W51, last or this
    #[arg(long, value_name = "WEEK", conflicts_with_all = ["month", "since", "until"])]
    week: Option<String>,
    /// A calendar month in --tz: 2026-12, last or this
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["since", "until"])]
    month: Option<String>,
    /// One line for each team, namespace, workload, label:KEY, user, run, cluster, host or gpu_model. Further keys divide each line: team,workload [default: team]
    #[arg(long, visible_alias = "group-by", value_name = "KEYS", value_delimiter = ',')]
    by: Vec<Key>,
    /// Who pays for GPUs that nobody held: separate (a line of their own), proportional (to each owner's cost) or even
    #[arg(long, value_name = "POLICY", default_value = "separate")]
    unallocated: Policy,
    /// Print only this value of the first key, with nothing about the others
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    only: Option<String>,
    /// Print only this team; --by divides it
    #[arg(long, value_name = "NAME", conflicts_with = "only")]
    team: Option<String>,
    /// Fail if any GPU time has no price
    #[arg(long)]
    strict: bool,
    /// Decimals of each cost [default: 2, or more for a total under 0.10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=8))]
    decimals: Option<u8>,
    /// How to print it; focus is CSV with the columns of FOCUS 1.2
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also write it as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Html,
    Focus,
}

pub fn run(args: &Args) -> Result<()> {
    let document = args.document()?;
    let unpriced = (document.unpriced_hours > 0.0).then(|| notes::unpriced(&document));
    let doubt = unpriced.or(document.has_skewed_share.then(|| notes::SKEWED_SHARE.into()));
    if let Some(doubt) = doubt.filter(|_| args.strict) {
        bail!(
            "--strict: {doubt}\n`whyidle prices --template {}` lists what needs a price",
            args.within(&document.period).flags()
        );
    }
    let text = match args.format {
        Format::Table => screen::screen(&document, args.next_command(&document).as_deref()),
        Format::Csv => sheet::tidy(&document)?,
        Format::Json => document.json()?,
        Format::Html => html::page(&document)?,
        Format::Focus => focus::rows(&document)?,
    };
    if let Some(path) = &args.html {
        fs::write(path, html::page(&document)?).with_context(|| {
            format!("cannot write {}; give --html a file that you can write to", path.display())
        })?;
    }
    // The table has them too, and a terminal would show both.
    if args.format != Format::Table || !io::stdout().is_terminal() {
        document.warnings.iter().for_each(|warning| say(warning));
    }
    if args.format == Format::Focus {
        focus::caveats(&document).iter().for_each(|caveat| say(caveat));
    }
    Ok(io::stdout().write_all(text.as_bytes())?)
}

impl Args {
    fn document(&self) -> Result<Document> {
        let (zone, now, keys) = (self.selection.time_zone()?, Timestamp::now(), self.keys()?);
        let named = match (&self.week, &self.month) {
            (Some(week), _) => Some(Period::week(week, &zone, now)?),
            (_, Some(month)) => Some(Period::month(month, &zone, now)?),
            _ => None,
        };
        let selection = named.as_ref().map_or(self.selection.clone(), |named| self.within(named));
        let session = selection.needing(Need::HOURS).open_allowing_empty()?;
        let source = Source::read(&session, &keys)?;
        // A session on the period before needs as much memory again.
        if selection.since.is_some() {
            drop(session)
        } else {
            session.abandon()
        }
        let period = named.or_else(|| Period::of(&source.usage.extent, &zone));
        let Some(period) = period.clone().filter(|_| !source.usage.is_empty()) else {
            bail!(
                "{} has no GPU time{}; without --week, --month, --since, --until, --cluster and --host, all of it is read",
                selection.data.display(),
                period.map(|period| format!(" in {}", period.title())).unwrap_or_default()
            );
        };
        // Nothing comes before the start of DATA.
        let earlier = selection.since.as_ref().and_then(|_| period.before()).map(|earlier| {
            let found = self.usage_in(&earlier, &keys);
            Earlier::new(earlier, found)
        });
        let mut terms = Terms::default();
        (terms.unallocated, terms.decimals) = (self.unallocated, self.decimals);
        let before = earlier.as_ref().and_then(|earlier| earlier.usage.as_ref());
        let whole = Statement::new(&source.usage, before, &terms);
        let only = self.only.clone().or(self.team.clone());
        let statement = match &only {
            Some(name) => whole.only(name).with_context(|| not_found(&whole, &keys[0], name))?,
            None => whole,
        };
        let order =
            Order { selection: &selection, period, keys, policy: self.unallocated, only, now };
        Ok(Document::new(order, source, earlier, statement))
    }

    fn keys(&self) -> Result<Vec<Key>> {
        let mut keys = self.by.clone();
        if keys.is_empty() || self.team.is_some() {
            keys.retain(|key| *key != Key::team());
            keys.insert(0, Key::team());
        }
        for (index, key) in keys.iter().enumerate() {
            ensure!(!keys[..index].contains(key), "--by has {key} twice; give each key once");
        }
        Ok(keys)
    }

    fn within(&self, period: &Period) -> Selection {
        let [since, until] = [period.start, period.end].map(|time| Some(time.to_string()));
        Selection { since, until, ..self.selection.clone() }
    }

    fn usage_in(&self, period: &Period, keys: &[Key]) -> Result<Usage> {
        let session = self.within(period).needing(Need::HOURS).open_allowing_empty()?;
        let usage = session.usage(keys)?;
        session.abandon();
        Ok(usage)
    }

    /// Absent from a statement that is to be sent out, whose reader has neither DATA nor its path.
    fn next_command(&self, document: &Document) -> Option<String> {
        if document.only.is_some() {
            return None;
        }
        let flags = self.selection.flags();
        if document.unpriced_hours > 0.0 {
            return Some(format!("whyidle prices --template {flags}"));
        }
        let mut command = format!("whyidle chargeback {flags}");
        command.extend(document.period.flag().map(|flag| format!(" {flag}")));
        if self.unallocated != Policy::Separate {
            command += &format!(" --unallocated {}", self.unallocated.name());
        }
        let (key, lines) = (&document.group_by[0], &document.statement.lines);
        match lines.first().and_then(|line| line.name.as_ref()) {
            Some(name) if key.as_str() != "workload" && document.group_by.len() == 1 => {
                let keys = shell_word(&format!("{key},workload"));
                Some(format!("{command} --by {keys} --only {}", shell_word(name)))
            }
            None if *key == Key::team() && document.group_by.len() == 1 => {
                Some(format!("{command} --by workload"))
            }
            _ => Some(format!("whyidle advise {}", self.within(&document.period).evidence_flags())),
        }
    }
}

fn not_found(whole: &Statement, key: &Key, name: &str) -> String {
    let names: Vec<_> = whole.lines.iter().filter_map(|line| line.name.clone()).collect();
    let known = if names.is_empty() { "none".into() } else { notes::some_of(names) };
    format!("the period has no {} named \"{name}\"; it has {known}", key.noun())
}
