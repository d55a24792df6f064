//! The check for CI: starts against a baseline, and against fixed limits.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::SignedDuration;
use serde::Serialize;
use whyidle_queries::cold_starts::{Baseline, ColdStarts, Group, Key, Saved};

use super::measure::{MODEL_LOAD, Measure, Percentile, READY};
use crate::advise::words::some_of;

const DEFAULT_TOLERANCE: f64 = 0.2;
/// Phases are measured to about a second.
const DEFAULT_FLOOR_SECONDS: f64 = 1.0;

#[derive(clap::Args)]
#[command(next_help_heading = "Check")]
#[group(skip)]
pub struct Terms {
    /// Check against the starts that FILE holds, saved with --format json, csv, terraform or helm
    #[arg(long, visible_alias = "check", value_name = "FILE", group = "test")]
    pub baseline: Option<PathBuf>,
    /// How much slower than the baseline is no regression, such as 20% or 0.2 [default: 20%]
    #[arg(long, value_name = "SHARE", requires = "baseline", value_parser = parse_share, allow_hyphen_values = true)]
    tolerance: Option<f64>,
    /// A growth of up to this is noise, whatever its share [default: 1s]
    #[arg(long, value_name = "DURATION", requires = "baseline", value_parser = parse_seconds, allow_hyphen_values = true)]
    floor: Option<f64>,
    /// What to compare with the baseline: a phase, a part of the load, ready or to_first_token [default: model_load,ready]
    #[arg(long, value_name = "PHASES", requires = "baseline", value_delimiter = ',', value_parser = Measure::parse)]
    phase: Vec<Measure>,
    /// Check that the model loads within this time, such as 90s; or another phase, as in ready=3m. Can be repeated
    #[arg(long, value_name = "[PHASE=]DURATION", group = "test", value_parser = parse_limit, allow_hyphen_values = true)]
    limit: Vec<(Measure, f64)>,
    /// Which figure of each group is checked [default: p50]
    #[arg(long, value_enum, requires = "test")]
    percentile: Option<Percentile>,
    /// Also exit with 4 if a start failed, a group has no baseline, or no start is newer than the baseline
    #[arg(long, requires = "test")]
    strict: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Regressed,
    NotCompared,
}

#[derive(Serialize)]
pub struct Check {
    pub outcome: Outcome,
    pub percentile: Percentile,
    pub tolerance: f64,
    pub floor_seconds: f64,
    /// The furthest over first.
    pub comparisons: Vec<Comparison>,
    /// A sentence for each thing that could not be judged.
    pub not_compared: Vec<String>,
}

/// One phase of one group, against the baseline or a limit.
#[derive(Serialize)]
pub struct Comparison {
    #[serde(skip)]
    pub title: String,
    pub group: BTreeMap<Key, String>,
    pub phase: &'static str,
    pub starts: i64,
    pub seconds: f64,
    /// Absent for a limit.
    pub baseline_seconds: Option<f64>,
    pub baseline_starts: Option<i64>,
    /// If the baseline has only another kind of storage.
    pub baseline_storage_kind: Option<String>,
    pub allowed_seconds: f64,
    pub is_regression: bool,
    pub slowest_run: Option<String>,
}

impl Outcome {
    /// 1 is an error, and 2 a wrong command line.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Regressed => 3,
            Self::NotCompared => 4,
        }
    }
}

impl Terms {
    /// `None` if no check was asked for.
    pub fn check(&self, found: &ColdStarts, baseline: Option<&Baseline>) -> Option<Check> {
        if baseline.is_none() && self.limit.is_empty() {
            return None;
        }
        let mut check = Check {
            outcome: Outcome::Passed,
            percentile: self.percentile.unwrap_or_default(),
            tolerance: self.tolerance.unwrap_or(DEFAULT_TOLERANCE),
            floor_seconds: self.floor.unwrap_or(DEFAULT_FLOOR_SECONDS),
            comparisons: Vec::new(),
            not_compared: doubts(found, baseline),
        };
        // Each test that was asked for has to find something to judge.
        let mut is_any_idle = false;
        if let Some(baseline) = baseline {
            let named = self.phase.iter().map(std::slice::from_ref);
            for phases in named.chain(self.phase.is_empty().then_some(&[MODEL_LOAD, READY][..])) {
                is_any_idle |= check.against(baseline, phases, found) == 0;
            }
        }
        for &(phase, limit) in &self.limit {
            is_any_idle |= check.within(limit, phase, found) == 0;
        }
        let saved = baseline.iter().flat_map(|baseline| &baseline.groups);
        if !check.comparisons.iter().any(|it| it.baseline_seconds.is_some()) {
            let title = |saved: &Saved| {
                let names = Vec::from_iter(found.by.iter().map(|key| saved.names[key].as_str()));
                format!("({})", names.join(", "))
            };
            let titles: Vec<_> = saved.map(title).collect();
            let all = format!("the baseline's {}", some_of(&titles));
            check.not_compared.extend((!titles.is_empty()).then_some(all));
        }
        let excess = |it: &Comparison| it.seconds / it.allowed_seconds.max(f64::EPSILON);
        check.comparisons.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
        if check.comparisons.iter().any(|it| it.is_regression) {
            check.outcome = Outcome::Regressed;
        } else if is_any_idle || (self.strict && !check.not_compared.is_empty()) {
            check.outcome = Outcome::NotCompared;
        }
        Some(check)
    }
}

impl Check {
    /// Gives the number of comparisons that it made.
    fn against(&mut self, baseline: &Baseline, phases: &[Measure], found: &ColdStarts) -> usize {
        let before = self.comparisons.len();
        for group in found.groups.iter().filter(|group| group.starts > 0) {
            let (peers, is_other_storage) = peers(baseline, &found.by, group);
            if peers.is_empty() {
                self.skip(group, "the baseline does not have it");
                continue;
            }
            let made = self.comparisons.len();
            for &phase in phases {
                let column = phase.column(self.percentile);
                let saved = peers.iter().filter_map(|peer| Some((peer.figure(&column)?, *peer)));
                let Some((was, peer)) = saved.max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
                let allowed = was + (was * self.tolerance).max(self.floor_seconds);
                let Some(comparison) = self.compare(found, group, phase, allowed) else {
                    self.skip(
                        group,
                        &format!("no {} was seen, unlike in the baseline", phase.name),
                    );
                    continue;
                };
                let storage =
                    peer.names.iter().find(|(key, _)| is_other_storage && is_storage(key));
                self.comparisons.push(Comparison {
                    baseline_seconds: Some(was),
                    baseline_starts: peer.figure("starts").map(|starts| starts as i64),
                    baseline_storage_kind: storage.map(|(_, kind)| kind.clone()),
                    ..comparison
                });
            }
            let columns = phases.iter().map(|phase| phase.column(self.percentile));
            let columns: Vec<_> = columns.collect();
            let is_saved = |column: &String| peers.iter().any(|it| it.figure(column).is_some());
            if self.comparisons.len() == made && !columns.iter().any(is_saved) {
                self.skip(group, &format!("the baseline has no {}", columns.join(" or ")));
            }
        }
        self.comparisons.len() - before
    }

    /// The same for a fixed limit.
    fn within(&mut self, limit: f64, phase: Measure, found: &ColdStarts) -> usize {
        let before = self.comparisons.len();
        for group in found.groups.iter().filter(|group| group.starts > 0) {
            match self.compare(found, group, phase, limit) {
                Some(comparison) => self.comparisons.push(comparison),
                None => self.skip(group, &format!("no {} was seen", phase.name)),
            }
        }
        self.comparisons.len() - before
    }

    fn compare(
        &self,
        found: &ColdStarts,
        group: &Group,
        phase: Measure,
        allowed: f64,
    ) -> Option<Comparison> {
        let seconds = phase.value(group, self.percentile)?;
        let allowed_seconds = (allowed * 1e6).round() / 1e6;
        Some(Comparison {
            title: group.title.clone(),
            group: found.by.iter().cloned().zip(group.names.iter().cloned()).collect(),
            phase: phase.name,
            starts: phase.figure(group)?.starts,
            seconds,
            baseline_seconds: None,
            baseline_starts: None,
            baseline_storage_kind: None,
            allowed_seconds,
            is_regression: seconds > allowed_seconds,
            slowest_run: group.slowest_run.clone(),
        })
    }

    fn skip(&mut self, group: &Group, why: &str) {
        let sentence = format!("{}: {why}", group.title);
        if !self.not_compared.contains(&sentence) {
            self.not_compared.push(sentence);
        }
    }
}

/// What makes a pass worth less than it seems.
fn doubts(found: &ColdStarts, baseline: Option<&Baseline>) -> Vec<String> {
    let mut doubts = Vec::new();
    if found.totals.starts == 0 {
        doubts.push("no start was seen whole".to_owned());
    }
    for group in found.groups.iter().filter(|group| group.failed > 0) {
        doubts.push(format!("{}: {} failed to start", group.title, group.failed));
    }
    let saved_to = baseline.and_then(|baseline| baseline.last_start_us);
    if saved_to.zip(found.totals.last_start_us).is_some_and(|(saved, last)| last <= saved) {
        doubts.push("no start is newer than the baseline".into());
    }
    doubts
}

/// The baseline's groups with the same names; failing that, those on other storage, since a move to
/// slower storage is a regression too.
fn peers<'a>(baseline: &'a Baseline, by: &[Key], group: &Group) -> (Vec<&'a Saved>, bool) {
    let those = |fits: &dyn Fn(&Key, &str, &str) -> bool| -> Vec<_> {
        let is_peer = |saved: &&Saved| {
            by.iter().zip(&group.names).all(|(key, name)| fits(key, name, &saved.names[key]))
        };
        baseline.groups.iter().filter(is_peer).collect()
    };
    // A CSV file's cells lose these at their ends.
    let is_alike = |name: &str, saved: &str| {
        name == saved || name.trim_matches(|c: char| c.is_whitespace() || c == '"') == saved
    };
    let same =
        [those(&|_, name, saved| name == saved), those(&|_, name, saved| is_alike(name, saved))];
    match same.into_iter().find(|peers| !peers.is_empty()) {
        Some(peers) => (peers, false),
        None => (those(&|key, name, saved| is_storage(key) || is_alike(name, saved)), true),
    }
}

fn is_storage(key: &Key) -> bool {
    key.as_str() == "storage_kind"
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
        // 20 could be a percentage or a factor.
        None => text.trim().parse().ok().filter(|share| *share < 1.0),
    };
    share.filter(|share| (0.0..=1e4).contains(share)).ok_or("give a share such as 20%, or 0.2")
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let spelt = || text.trim().parse::<SignedDuration>().ok().map(|time| time.as_secs_f64());
    let seconds = text.trim().parse().ok().or_else(spelt);
    seconds.filter(|seconds| (0.0..=1e9).contains(seconds)).ok_or("give a time such as 90s or 2m")
}

fn parse_limit(text: &str) -> Result<(Measure, f64), String> {
    let (phase, time) = text.split_once('=').unwrap_or((MODEL_LOAD.name, text));
    Ok((Measure::parse(phase)?, parse_seconds(time)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_limits_are_read_or_refused() {
        assert_eq!(
            ["20%", "0.2", "150 %", "0"].map(|it| parse_share(it).unwrap()),
            [0.2, 0.2, 1.5, 0.0]
        );
        assert!(["20", "1", "-5%", "nan", "inf%", ""].iter().all(|it| parse_share(it).is_err()));
        assert_eq!(parse_limit("1m30s"), Ok((MODEL_LOAD, 90.0)));
        assert_eq!(parse_limit("ready=2.5"), Ok((READY, 2.5)));
        assert!(
            ["-1s", "nan", "cost=3", "ready=", "soon"].iter().all(|it| parse_limit(it).is_err())
        );
    }
}
