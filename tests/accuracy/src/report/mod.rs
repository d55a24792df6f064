//! The results, as Markdown.

mod confusion;
mod targets;

use crate::product::Mode;
use crate::scenario::Scenario;
use crate::score::Outcome;

/// A scenario, and its outcome in each mode that was run.
pub struct Row {
    pub scenario: Scenario,
    pub outcomes: Vec<(Mode, Outcome)>,
}

impl Row {
    fn outcome(&self, mode: Mode) -> Option<&Outcome> {
        self.outcomes.iter().find(|(found, _)| *found == mode).map(|(_, outcome)| outcome)
    }

    /// The outcome that counts.
    fn scored(&self) -> Option<&Outcome> {
        self.outcome(if self.scenario.overlapped { Mode::Probes } else { Mode::Ebpf })
    }
}

/// Prints every table, and returns whether every target was met.
pub fn print(rows: &[Row]) -> bool {
    println!("The GPU is simulated. The programs and the kernel are real.\n");
    print_scenarios(rows);
    print_probes(rows);
    let all_met = targets::print(rows);
    confusion::print(rows);
    all_met
}

fn print_scenarios(rows: &[Row]) {
    let cells = rows.iter().filter_map(|row| {
        let (scored, proc) = (row.scored(), row.outcome(Mode::Proc));
        let any = scored.or(row.outcomes.first().map(|(_, outcome)| outcome))?;
        Some(vec![
            row.scenario.name.to_owned(),
            any.true_causes(&[]).join(", "),
            percent(scored.map(Outcome::score)),
            scored.map_or(ABSENT.into(), Outcome::confidence),
            percent(row.outcome(Mode::Ebpf).map(Outcome::plain_score)),
            percent(proc.map(Outcome::score)),
            yes_or_no(proc.map(|proc| proc.ranks_true_cause_first(&[]))),
        ])
    });
    let head = [
        "Scenario",
        "True top cause",
        "Score",
        "Confidence",
        "Plain method",
        "Unprivileged",
        "Ranked first unprivileged",
    ];
    table(&head, cells.collect());
}

fn print_probes(rows: &[Row]) {
    let is_shown = |row: &&Row| row.scenario.overlapped || row.outcome(Mode::Probes).is_some();
    let cells = rows.iter().filter(is_shown).map(|row| {
        let without = row.outcome(Mode::Ebpf);
        vec![
            row.scenario.name.to_owned(),
            percent(row.outcome(Mode::Probes).map(Outcome::score)),
            percent(without.map(Outcome::score)),
            without.map_or(ABSENT.into(), Outcome::confidence),
        ]
    });
    let head = ["Scenario", "With `--cuda-probes`", "Without", "Confidence without"];
    table(&head, cells.collect());
}

const ABSENT: &str = "-";

fn percent(share: Option<f64>) -> String {
    share.map_or(ABSENT.into(), |share| format!("{:.1}%", share * 100.0))
}

fn yes_or_no(answer: Option<bool>) -> String {
    answer.map_or(ABSENT, |yes| if yes { "yes" } else { "**no**" }).to_owned()
}

/// Prints nothing without rows.
fn table(head: &[&str], rows: Vec<Vec<String>>) {
    if !rows.is_empty() {
        println!("| {} |\n|{}", head.join(" | "), "---|".repeat(head.len()));
        rows.iter().for_each(|cells| println!("| {} |", cells.join(" | ")));
        println!();
    }
}
