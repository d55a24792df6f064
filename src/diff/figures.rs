//! Two sides, figure by figure. The names of fields are the JSON keys of `whyidle diff`.

use std::collections::BTreeSet;

use serde::Serialize;
use whyidle_queries::diff::{Part, Served, Side, Totals};

/// In the order in which they happen. `unknown` is a run whose start was not seen, and `none` no run.
const STAGES: [&str; 10] = [
    "allocated",
    "process_start",
    "cuda_context",
    "model_load",
    "first_kernel",
    "first_token",
    "work",
    "tail",
    "unknown",
    "none",
];
/// A share that moves by less has not changed.
const LEAST_SHIFT: f64 = 0.005;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Pair {
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// B less A; absent where the two cannot be compared.
    pub change: Option<f64>,
    /// As a share of A.
    pub relative_change: Option<f64>,
}

#[derive(Serialize)]
pub struct Sums {
    pub seconds: Pair,
    pub gpus: Pair,
    pub runs: Pair,
    pub gpu_seconds: Pair,
    pub busy_share: Pair,
    pub cost: Pair,
    pub idle_cost: Pair,
    pub cost_per_gpu_hour: Pair,
    pub cost_per_busy_hour: Pair,
    pub unpriced_hours: Pair,
    #[serde(flatten)]
    pub tokens: Tokens,
}

#[derive(Serialize)]
pub struct Tokens {
    pub output_tokens: Pair,
    pub output_tokens_per_second: Pair,
    pub output_tokens_per_gpu_second: Pair,
    pub cost_per_million_output_tokens: Pair,
}

/// A cause or a phase.
#[derive(Serialize)]
pub struct Line {
    pub name: String,
    pub gpu_seconds: Pair,
    pub share: Pair,
    pub cost: Pair,
    /// What the change of its share is worth, at B's size and prices.
    pub cost_of_share_change: Option<f64>,
}

#[derive(Serialize)]
pub struct Model {
    pub name: String,
    #[serde(flatten)]
    pub tokens: Tokens,
}

#[derive(Serialize)]
pub struct Figures {
    pub totals: Sums,
    /// The one that changed most comes first.
    pub causes: Vec<Line>,
    pub phases: Vec<Line>,
    pub models: Vec<Model>,
    /// The cause that changed most, if any changed.
    pub main_cause: Option<String>,
    pub main_phase: Option<String>,
}

impl Line {
    pub fn is_a_stage(&self) -> bool {
        STAGES[..8].contains(&self.name.as_str())
    }
}

impl Pair {
    fn new([a, b]: [Option<f64>; 2], is_comparable: bool) -> Self {
        let change = a.zip(b).filter(|_| is_comparable).map(|(a, b)| b - a);
        Self { a, b, change, relative_change: ratio(change, a) }
    }

    fn of(values: [f64; 2]) -> Self {
        Self::new(values.map(Some), true)
    }
}

impl Figures {
    /// `by_share`: the sizes of the sides say nothing.
    pub fn new(sides: [&Side; 2], by_share: bool) -> Self {
        let has_one_currency = sides[0].shares_currency_with(sides[1]);
        let totals = sides.map(|side| &side.totals);
        let lines = |parts: fn(&Side) -> &[Part]| lines(sides.map(parts), totals, has_one_currency);
        let (mut causes, mut phases) = (lines(|side| &side.causes), lines(|side| &side.stages));
        let size = totals[0].gpu_seconds.max(totals[1].gpu_seconds);
        let shift = |line: &Line| shift(line, size, by_share);
        let moved = |line: &Line| line.gpu_seconds.change.unwrap_or(0.0).abs();
        causes.sort_by(|a, b| shift(b).total_cmp(&shift(a)).then(moved(b).total_cmp(&moved(a))));
        phases.sort_by_key(|line| STAGES.iter().position(|stage| *stage == line.name));
        let are_phases_known =
            phases.iter().all(|line| line.name != "unknown" || shift(line) < LEAST_SHIFT);
        let phase_shift = |line: &Line| if line.is_a_stage() { shift(line) } else { 0.0 };

        let served = sides.map(|side| side.served.as_ref());
        let names = sides.iter().flat_map(|side| &side.models).map(|model| &model.model);
        let model = |name: &String| {
            let served = sides.map(|side| side.models.iter().find(|it| it.model == *name));
            Model { name: name.clone(), tokens: Tokens::new(served, has_one_currency) }
        };
        Self {
            totals: Sums::new(totals, Tokens::new(served, has_one_currency), has_one_currency),
            models: BTreeSet::from_iter(names).into_iter().map(model).collect(),
            main_cause: main_line(&causes, "busy", shift),
            // A phase that is only not known on one side has not changed.
            main_phase: main_line(&phases, "work", phase_shift).filter(|_| are_phases_known),
            causes,
            phases,
        }
    }
}

impl Sums {
    fn new(totals: [&Totals; 2], tokens: Tokens, has_one_currency: bool) -> Self {
        let each = |figure: fn(&Totals) -> f64| Pair::of(totals.map(figure));
        // A cost that lacks some hours is less than the truth, by an unknown amount.
        let is_comparable = has_one_currency && totals.iter().all(|it| it.unpriced_seconds == 0.0);
        let money =
            |figure: fn(&Totals) -> Option<f64>| Pair::new(totals.map(figure), is_comparable);
        let per_gpu_hour =
            |it: &Totals| ratio(it.cost, Some((it.gpu_seconds - it.unpriced_seconds) / 3600.0));
        Self {
            seconds: each(|it| it.seconds),
            gpus: each(|it| it.gpus as f64),
            runs: each(|it| it.runs as f64),
            gpu_seconds: each(|it| it.gpu_seconds),
            busy_share: each(|it| it.busy_seconds / it.gpu_seconds),
            cost: money(|it| it.cost),
            idle_cost: money(|it| it.idle_cost),
            cost_per_gpu_hour: money(per_gpu_hour),
            cost_per_busy_hour: money(|it| ratio(whole_cost(it), Some(it.busy_seconds / 3600.0))),
            unpriced_hours: each(|it| it.unpriced_seconds / 3600.0),
            tokens,
        }
    }
}

impl Tokens {
    fn new(served: [Option<&Served>; 2], has_one_currency: bool) -> Self {
        let each = |figure: fn(&Served) -> Option<f64>| served.map(|it| it.and_then(figure));
        Self {
            output_tokens: Pair::new(each(|it| it.output_tokens), true),
            output_tokens_per_second: Pair::new(each(|it| it.output_tokens_per_second), true),
            output_tokens_per_gpu_second: Pair::new(
                each(|it| it.output_tokens_per_gpu_second),
                true,
            ),
            cost_per_million_output_tokens: Pair::new(
                each(|it| it.cost_per_million_output_tokens),
                has_one_currency,
            ),
        }
    }
}

fn lines(parts: [&[Part]; 2], totals: [&Totals; 2], has_one_currency: bool) -> Vec<Line> {
    let line = |name: &String| {
        let found = parts.map(|parts| parts.iter().find(|part| part.name == *name));
        let seconds = found.map(|part| part.map_or(0.0, |part| part.gpu_seconds));
        let share = Pair::of([0, 1].map(|side| seconds[side] / totals[side].gpu_seconds));
        // What a side never did cost it nothing, if it has prices at all.
        let costs =
            [0, 1].map(|side| found[side].map_or(totals[side].cost.and(Some(0.0)), |it| it.cost));
        let is_priced = found.iter().flatten().all(|part| part.unpriced_seconds == 0.0);
        Line {
            name: name.clone(),
            gpu_seconds: Pair::of(seconds),
            share,
            cost: Pair::new(costs, has_one_currency && is_priced),
            cost_of_share_change: share
                .change
                .zip(whole_cost(totals[1]))
                .map(|(by, cost)| by * cost),
        }
    };
    let names = parts.iter().flat_map(|parts| parts.iter()).map(|part| &part.name);
    BTreeSet::from_iter(names).into_iter().map(line).collect()
}

/// How far a line moved, as a share. A run that lost one cause has a larger share of every other, so
/// there the line's own time has to move the same way.
fn shift(line: &Line, size: f64, by_share: bool) -> f64 {
    let share = line.share.change.unwrap_or(0.0);
    let time = line.gpu_seconds.change.unwrap_or(0.0) / size;
    match by_share {
        true => share.abs(),
        false if share * time > 0.0 => share.abs().min(time.abs()),
        false => 0.0,
    }
}

/// `useful` mirrors all the others together, so it is named only if none of them explains its move.
fn main_line(lines: &[Line], useful: &str, shift: impl Fn(&Line) -> f64) -> Option<String> {
    let weight = |line: &Line| shift(line) * if line.name == useful { 1.0 / 3.0 } else { 1.0 };
    let moved = lines.iter().filter(|line| shift(line) >= LEAST_SHIFT);
    moved.max_by(|a, b| weight(a).total_cmp(&weight(b))).map(|line| line.name.clone())
}

fn whole_cost(totals: &Totals) -> Option<f64> {
    totals.cost.filter(|_| totals.unpriced_seconds == 0.0)
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}
