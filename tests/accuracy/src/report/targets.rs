//! The summary figures, each against its target.

use super::{ABSENT, Row, percent, table, yes_or_no};
use crate::product::Mode;
use crate::score::Outcome;

/// The product must itself mark a scenario that scores less as `low`.
const POOR_SCORE: f64 = 0.85;

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Returns whether every target that could be measured was met.
pub fn print(rows: &[Row]) -> bool {
    let scored: Vec<_> = rows.iter().filter_map(Row::scored).collect();
    let in_mode = |mode| rows.iter().filter_map(move |row| row.outcome(mode));
    let gpus = || scored.iter().flat_map(|outcome| &outcome.gpus);
    let idle_s = gpus().map(|gpu| gpu.reported.total()).sum();
    let unknown_s = gpus().map(|gpu| gpu.reported.get("unknown")).sum();
    let high_s = gpus().map(|gpu| gpu.high.total()).sum();
    let high_matched_s = gpus().map(|gpu| gpu.high.common(&gpu.truth.causes).total()).sum();
    let named = rows.iter().filter_map(|row| Some((row.scenario.name, row.scored()?)));
    let poor: Vec<_> = named.filter(|(_, outcome)| outcome.score() < POOR_SCORE).collect();
    let marked_low = poor.iter().map(|(_, outcome)| outcome.confidence() == "low");
    let ranked_first = in_mode(Mode::Proc).map(|outcome| outcome.ranks_true_cause_first(&[]));

    let figures = [
        ("Mean score", mean(scored.iter().map(|outcome| outcome.score())), Target::AtLeast(0.95)),
        ("Idle seconds that are `unknown`", ratio(unknown_s, idle_s), Target::AtMost(0.02)),
        ("Idle seconds with `high` confidence", ratio(high_s, idle_s), Target::AtLeast(0.80)),
        ("Score of those", ratio(high_matched_s, high_s), Target::AtLeast(0.97)),
        ("Scenarios under 85% that are marked `low`", rate(marked_low), Target::AtLeast(1.0)),
        ("Plain method: mean", mean(in_mode(Mode::Ebpf).map(Outcome::plain_score)), Target::None),
        ("Unprivileged: mean", mean(in_mode(Mode::Proc).map(Outcome::score)), Target::None),
        ("Unprivileged: true cause ranked first", rate(ranked_first), Target::AtLeast(0.70)),
    ];
    let mut all_met = true;
    let cells = figures.map(|(name, value, target)| {
        let (wanted, met) = match target {
            Target::AtLeast(least) => {
                (format!("at least {:.0}%", least * 100.0), value.map(|value| value >= least))
            }
            Target::AtMost(most) => {
                (format!("at most {:.0}%", most * 100.0), value.map(|value| value <= most))
            }
            Target::None => (ABSENT.to_owned(), None),
        };
        all_met &= met != Some(false);
        vec![name.to_owned(), percent(value), wanted, yes_or_no(met)]
    });
    table(&[&format!("Over {} scenarios", rows.len()), "Result", "Target", "Met"], cells.into());

    let cells = poor.iter().map(|&(name, outcome)| {
        vec![name.into(), percent(Some(outcome.score())), outcome.confidence()]
    });
    table(&["Scenario under 85%", "Score", "Confidence"], cells.collect());
    all_met
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values: Vec<_> = values.collect();
    ratio(values.iter().sum(), values.len() as f64)
}

fn rate(answers: impl Iterator<Item = bool>) -> Option<f64> {
    mean(answers.map(f64::from))
}
