//! A comparison on a screen: the verdict, the two sides, their figures, and the next command.

use super::Comparison;
use super::figures::{Line, Pair};
use crate::render::text::{
    amount, columns, duration, paragraphs, part_of, percent, printable, signed, wrapped,
};

/// A cause that is less than this of both sides has no row.
const LEAST_SHARE: f64 = 0.001;

type Show = fn(f64) -> String;

pub fn screen(comparison: &Comparison, next_command: &str) -> String {
    let figures = &comparison.figures;
    let mut heading: Vec<_> = comparison.verdict.iter().flat_map(|it| wrapped(it, "")).collect();
    let simulated = match comparison.sides().map(|side| side.simulated) {
        [true, true] => Some("these figures"),
        [true, false] => Some("the figures of A"),
        [false, true] => Some("the figures of B"),
        [false, false] => None,
    };
    heading.extend(
        simulated
            .map(|it| format!("SIMULATED: {it} come from a simulated GPU, not from hardware.")),
    );
    let sides = ["A", "B"].iter().zip(comparison.sides());
    let sides = sides.flat_map(|(letter, side)| {
        let mut lines = wrapped(&side.title, "   ");
        lines[0].replace_range(..2, &format!("{letter}:"));
        lines
    });
    let has_phases = figures.phases.iter().any(Line::is_a_stage);
    paragraphs(&[
        heading,
        sides.collect(),
        totals(comparison),
        lines("CAUSE", &figures.causes, comparison),
        if has_phases { lines("PHASE", &figures.phases, comparison) } else { Vec::new() },
        models(comparison),
        vec![format!("Next: {}", printable(next_command))],
    ])
}

fn cells(pair: Pair, show: impl Fn(f64) -> String) -> [String; 2] {
    [pair.a, pair.b].map(|value| value.map_or("-".into(), &show))
}

fn change(pair: Pair, show: impl Fn(f64) -> String) -> String {
    pair.change.map(|by| signed(by, show)).unwrap_or_default()
}

fn relative(pair: Pair) -> String {
    pair.relative_change.map(|share| signed(share, percent)).unwrap_or_default()
}

fn points(share: f64) -> String {
    format!("{:.1} pt", share * 100.0)
}

fn whole(value: f64) -> String {
    format!("{value:.0}")
}

fn totals(comparison: &Comparison) -> Vec<String> {
    let (sums, tokens) = (&comparison.figures.totals, &comparison.figures.totals.tokens);
    let unpriced = Some(sums.unpriced_hours).filter(|it| it.a > Some(0.0) || it.b > Some(0.0));
    let shown: [(&str, Pair, Show); 14] = [
        ("Time recorded", sums.seconds, duration),
        ("GPUs", sums.gpus, whole),
        ("Runs", if comparison.by_share { sums.runs } else { Pair::default() }, whole),
        ("GPU time", sums.gpu_seconds, duration),
        ("Busy", sums.busy_share, percent),
        ("Cost", sums.cost, amount),
        ("  of idle time", sums.idle_cost, amount),
        ("  per GPU-hour", sums.cost_per_gpu_hour, amount),
        ("  per busy GPU-hour", sums.cost_per_busy_hour, amount),
        ("Unpriced GPU-hours", unpriced.unwrap_or_default(), amount),
        ("Output tokens", tokens.output_tokens, whole),
        ("  a second, per server", tokens.output_tokens_per_second, amount),
        ("  per GPU-second", tokens.output_tokens_per_gpu_second, amount),
        ("  cost per million", tokens.cost_per_million_output_tokens, amount),
    ];
    let mut rows = vec![["", "A", "B", "CHANGE"].map(String::from).to_vec()];
    for (title, pair, show) in shown.into_iter().filter(|row| row.1.a.or(row.1.b).is_some()) {
        let [a, b] = cells(pair, show);
        let in_points = pair.change.filter(|_| title == "Busy").map(|by| signed(by, points));
        rows.push(vec![title.into(), a, b, in_points.unwrap_or_else(|| relative(pair))]);
    }
    columns(&rows, &[1, 2, 3])
}

fn lines(title: &str, lines: &[Line], comparison: &Comparison) -> Vec<String> {
    let cost = comparison.figures.totals.cost;
    let whole = cost.a.into_iter().chain(cost.b).reduce(f64::min);
    let has_change_of_cost = lines.iter().any(|line| line.cost.change.is_some());
    let by_share = comparison.by_share;
    let mut header = vec![title, "TIME A", "TIME B", "SHARE A", "SHARE B"];
    header.insert(if by_share { 5 } else { 3 }, "CHANGE");
    header.extend(whole.iter().flat_map(|_| ["COST A", "COST B"]));
    header.extend(has_change_of_cost.then_some("CHANGE"));
    let row = |line: &Line| {
        let money = |value| part_of(whole.unwrap_or_default(), value);
        let mut row = vec![line.name.clone()];
        row.extend(cells(line.gpu_seconds, duration));
        row.extend((!by_share).then(|| change(line.gpu_seconds, duration)));
        row.extend(cells(line.share, percent));
        row.extend(by_share.then(|| change(line.share, points)));
        row.extend(cells(line.cost, money));
        row.push(change(line.cost, money));
        row.truncate(header.len());
        row
    };
    let is_notable =
        |it: &&Line| it.share.a >= Some(LEAST_SHARE) || it.share.b >= Some(LEAST_SHARE);
    let mut rows = vec![header.iter().map(ToString::to_string).collect()];
    rows.extend(lines.iter().filter(is_notable).map(row));
    columns(&rows, &Vec::from_iter(1..header.len()))
}

/// The totals mix the models, and a change of the mix would look like one of speed.
fn models(comparison: &Comparison) -> Vec<String> {
    let models = &comparison.figures.models;
    if models.len() < 2 {
        return Vec::new();
    }
    let header =
        ["MODEL", "TOKENS/S A", "TOKENS/S B", "CHANGE", "PER MILLION A", "PER MILLION B", "CHANGE"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for model in models {
        let mut row = vec![model.name.clone()];
        for pair in
            [model.tokens.output_tokens_per_second, model.tokens.cost_per_million_output_tokens]
        {
            row.extend(cells(pair, amount));
            row.push(relative(pair));
        }
        rows.push(row);
    }
    columns(&rows, &[1, 2, 3, 4, 5, 6])
}
