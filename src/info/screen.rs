//! What a dataset covers, for a terminal.

use anyhow::Result;
use indicatif::HumanBytes;
use whyidle_pipeline::{Data, Timestamp};

use super::Dataset;
use crate::pull::manifest::Check;
use crate::render::text::{
    amount, columns, count, duration, paragraphs, printable, shortened, wrapped,
};
use crate::selection::Selection;

const LISTED: usize = 12;
/// Agents upload five minutes apart.
const EARLY_US: i64 = 600_000_000;

pub fn screen(dataset: &Dataset, flags: &Selection) -> Result<String> {
    let [start, end] = dataset.extent().map(|us| dataset.time(us, "%F %T %Z"));
    let is_simulated = dataset.info.hosts.iter().any(|host| host.simulated);
    let verdict = format!(
        "{}{} on {} in {}, from {start} to {end}: {} GPU-hours, with {}.",
        count(dataset.gpus(), "GPU"),
        if is_simulated { " (simulated)" } else { "" },
        count(dataset.info.hosts.len(), "host"),
        count(dataset.all(|host| &host.cluster).len(), "cluster"),
        amount(dataset.gpu_hours()),
        if dataset.info.gaps.is_empty() {
            "no gaps".into()
        } else {
            count(dataset.info.gaps.len(), "gap")
        },
    );
    let command = if dataset.pulled.as_ref().is_some_and(|it| it.0.at.is_some()) {
        "explain"
    } else {
        "report"
    };
    let next = format!("Next: whyidle {command} {}", flags.flags());
    Ok(paragraphs(&[
        wrapped(&(verdict + &dataset.early_ends()), ""),
        dataset.pull()?,
        dataset.hosts(),
        dataset.gaps(),
        titled(
            "Unreadable files",
            dataset.info.unreadable.iter().map(|it| format!("  {}", printable(it))),
        ),
        dataset.facts()?,
        vec![printable(&next).into()],
    ]))
}

/// All of them, however many.
pub fn differences(check: &Check) -> Vec<String> {
    let lists = [("missing", &check.missing), ("changed", &check.changed), ("added", &check.added)];
    let lines =
        lists.into_iter().flat_map(|(how, paths)| paths.iter().map(move |path| (how, path)));
    lines.map(|(how, path)| format!("  {how:7}  {}", printable(path))).collect()
}

impl Dataset {
    fn time(&self, us: i64, form: &str) -> String {
        Timestamp(us).to_jiff().to_zoned_datetime(self.zone.clone()).strftime(form).to_string()
    }

    fn early_ends(&self) -> String {
        let due_us = self.extent()[1] - EARLY_US;
        match self.info.hosts.iter().filter(|host| host.end_us < due_us).count() {
            0 => String::new(),
            hosts => {
                format!(" The data of {} ends over ten minutes earlier.", count(hosts, "host"))
            }
        }
    }

    fn pull(&self) -> Result<Vec<String>> {
        let Some((manifest, check)) = &self.pulled else { return Ok(Vec::new()) };
        let from = manifest.source.as_ref().map(|source| format!(" from {source}"));
        let run = manifest.run.as_ref().map(|run| format!("the run {run}, in "));
        let origin = format!(
            "Pulled{}{} on {}, for {}the time {}.",
            if manifest.redacted { " and redacted" } else { "" },
            from.unwrap_or_default(),
            manifest.pulled_at.split('T').next().unwrap_or_default(),
            run.unwrap_or_default(),
            manifest.window_in_words(&self.zone)?
        );
        let state = match check.damage() {
            Some(damage) => format!("It is damaged: {damage}."),
            None => format!("Its {} match the manifest.", count(manifest.files.len(), "file")),
        };
        let left = manifest.unreadable.iter().map(|it| format!("  not pulled: {}", printable(it)));
        Ok([wrapped(&origin, ""), vec![state], differences(check), cut(left)].concat())
    }

    fn hosts(&self) -> Vec<String> {
        let titles = ["cluster", "host", "GPUs", "model", "from", "to", "source"];
        let rows = self.info.hosts.iter().map(|host| {
            let [from, to] = [host.start_us, host.end_us].map(|us| self.time(us, "%F %R"));
            let model = shortened(host.gpu_models.as_deref().unwrap_or("unknown"), 32);
            let (gpus, sources) = (host.gpus.to_string(), host.sources.clone());
            vec![host.cluster.clone(), host.host.clone(), gpus, model, from, to, sources]
        });
        table("Hosts", &titles, rows, &[2])
    }

    fn gaps(&self) -> Vec<String> {
        let has_clusters = self.all(|host| &host.cluster).len() > 1;
        let rows = self.info.gaps.iter().map(|gap| {
            let cluster = if has_clusters { format!(" ({})", gap.cluster) } else { String::new() };
            let [from, to] = [gap.start_us, gap.end_us].map(|us| self.time(us, "%F %T"));
            vec![gap.host.clone() + &cluster, from, to, duration(gap.seconds), gap.reason.clone()]
        });
        table("Gaps, longest first", &["host", "from", "to", "length", "why"], rows, &[3])
    }

    fn facts(&self) -> Result<Vec<String>> {
        let recordings: i64 = self.info.hosts.iter().map(|host| host.recordings).sum();
        let recordings = count(recordings, "recording");
        let versions = self.all(|host| &host.versions).join(", ");
        let tables: Vec<_> = self.info.tables.keys().copied().collect();
        let [prices, bill, teams] = self.sheets();
        let priced: i64 = self.info.hosts.iter().map(|host| host.priced_recordings).sum();
        let recorded = (priced > 0).then(|| format!("recorded with {priced} of {recordings}"));
        let prices =
            [bill, prices, recorded].into_iter().flatten().reduce(|a, b| a + ", then " + &b);
        let facts = [
            ("Runs", self.runs()),
            ("Evidence", Some(format!("{recordings}, by whyidle {versions}"))),
            ("Size", Some(self.size()?)),
            ("Tables", Some(tables.join(", "))),
            ("Prices", prices.or(Some("none; give --prices FILE".into()))),
            ("Teams", teams),
        ];
        let lines = |(title, text): (&str, Option<String>)| {
            let mut lines = wrapped(&text?, &" ".repeat(10));
            lines[0].replace_range(..title.len(), title);
            Some(lines)
        };
        Ok(facts.into_iter().filter_map(lines).flatten().collect())
    }

    fn runs(&self) -> Option<String> {
        let workloads = &self.info.workloads;
        let runs: i64 = workloads.iter().map(|it| it.runs).sum();
        let names = workloads.iter().take(LISTED).map(|it| shortened(&it.workload, 40));
        let rest = workloads.len().saturating_sub(LISTED);
        let names: Vec<_> = names.chain((rest > 0).then(|| format!("and {rest} more"))).collect();
        (runs > 0).then(|| format!("{runs}, of {}", names.join(", ")))
    }

    fn size(&self) -> Result<String> {
        let files: u64 = self.info.tables.values().map(|(files, _)| files).sum();
        let mut size = format!("{}, {}", count(files, "file"), HumanBytes(self.bytes()));
        if Data::parse(&self.selection.data)?.is_bucket() && self.selection.run.is_none() {
            size += "; only those that describe recordings were downloaded and checked";
        }
        Ok(size)
    }
}

fn table(
    title: &str,
    titles: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
    numeric: &[usize],
) -> Vec<String> {
    let rows: Vec<_> =
        [titles.iter().map(|title| title.to_string()).collect()].into_iter().chain(rows).collect();
    let lines = columns(&rows, numeric).into_iter().filter(|_| rows.len() > 1);
    titled(title, lines.map(|line| format!("  {line}")))
}

fn titled(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines = cut(lines);
    if lines.is_empty() { lines } else { [vec![title.into()], lines].concat() }
}

fn cut(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut first: Vec<_> = lines.by_ref().take(LISTED + 1).collect();
    let rest = lines.count();
    first.extend((rest > 0).then(|| format!("  and {rest} more; --format json has them all")));
    first
}
