//! One GPU in full: its readings, its owners, and its causes with their wait chains.

use jiff::Timestamp;
use whyidle_queries::top::{Gpu, Owner, Reason};

use super::reading::{Reading, ago, idle_rank, title};
use super::table::{Column, cell};
use crate::advise::words::{name, some_of};
use crate::render::text::{amount, percent, printable};

const REASONS_SHOWN: usize = 3;

/// Printable lines, the most needed first.
pub fn lines(reading: &Reading, gpu: &Gpu, now: Timestamp) -> Vec<String> {
    let figures = &gpu.figures;
    let which = figures.gpu_index.map_or(figures.gpu_uuid.clone(), |index| index.to_string());
    let when = if reading.is_live(gpu, now) { "" } else { &format!(", {}", ago(gpu, now)) };
    let mut lines =
        vec![format!("GPU {which} on {}, its last {:.0} s{when}", figures.host, figures.seconds)];
    let mut reasons: Vec<_> = gpu.causes.iter().filter(|it| it.cause != "busy").collect();
    reasons.retain(|reason| reason.share >= 0.01 || reason.cause == "gpu_fault");
    reasons.sort_by(|a, b| b.share.total_cmp(&a.share));
    if reasons.is_empty() {
        lines.push("      busy: a kernel ran, which does not say that it was useful".into());
    }
    lines.extend(reasons.into_iter().take(REASONS_SHOWN).flat_map(reason));
    for owners in gpu.owners.chunk_by(|a, b| a.has_gone == b.has_gone) {
        let lead = if owners[0].has_gone { "Just let go by" } else { "Held by" };
        lines.push(format!("{lead} {}", some_of(&Vec::from_iter(owners.iter().map(owner)))));
    }
    let mut facts = [Column::Model, Column::Memory, Column::Power, Column::Temperature]
        .map(|column| cell(column, gpu))
        .to_vec();
    facts.push(figures.cost_per_hour.map(|cost| format!("{} an hour", amount(cost))));
    facts.push(Some(figures.gpu_uuid.clone()));
    lines.push(facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    lines.iter().map(|line| printable(line).into()).collect()
}

fn reason(reason: &Reason) -> Vec<String> {
    let is_judged = !["unknown", "unobserved"].contains(&reason.cause.as_str());
    let is_doubted = is_judged && reason.confidence != "high";
    let doubt = if is_doubted { &format!(", {} confidence", reason.confidence) } else { "" };
    let line = format!("{:>5} {}{doubt}", percent(reason.share), title(reason));
    [line].into_iter().chain(reason.wait_chain.iter().map(|it| format!("      {it}"))).collect()
}

fn owner(owner: &Owner) -> String {
    let workload = owner.workload.as_deref().or(owner.run.as_deref()).unwrap_or_default();
    let mut text = name(owner.namespace.as_deref(), workload);
    text.extend(owner.team.iter().map(|team| format!(" of {team}")));
    text.extend(owner.run.iter().filter(|run| *run != workload).map(|run| format!(" (run {run})")));
    text
}

/// The GPU that wastes the most, of those that have a wait chain.
pub fn worst(reading: &Reading, now: Timestamp) -> Vec<String> {
    let gpus = reading.counted().into_iter();
    let waiting = gpus.filter(|gpu| gpu.causes.iter().any(|reason| reason.wait_chain.is_some()));
    let worst = waiting.reduce(|a, b| if idle_rank(b) > idle_rank(a) { b } else { a });
    worst.map(|gpu| lines(reading, gpu, now)).unwrap_or_default()
}
