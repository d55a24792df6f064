//! What changed most, and what it cost, in sentences.

use super::figures::{Figures, Line, Pair};
use crate::render::text::{amount, duration, percent, signed};

/// Sides whose GPU time differs by more are of different sizes.
const ALIKE: f64 = 0.02;

/// `currencies`: each side's, with a space before it, or empty.
pub fn verdict(figures: &Figures, currencies: &[String; 2], by_share: bool) -> Vec<String> {
    let growth = figures.totals.gpu_seconds.relative_change.unwrap_or(0.0);
    let is_scaled = by_share && growth.abs() > ALIKE;
    let moved = |lines: &[Line], name: &Option<String>| {
        let line = lines.iter().find(|line| Some(&line.name) == name.as_ref())?;
        Some(movement(line, &currencies[1], is_scaled))
    };
    let cause = moved(&figures.causes, &figures.main_cause);
    let phase = moved(&figures.phases, &figures.main_phase);
    let mut sentences = vec![overall(figures, currencies, growth)];
    sentences.extend(tokens(figures, currencies));
    sentences.push(cause.map_or("No cause changed much.".into(), |it| format!("By cause, {it}")));
    sentences.extend(phase.map(|it| format!("By phase, {it}")));
    sentences
}

fn movement(line: &Line, currency: &str, is_scaled: bool) -> String {
    let side = |seconds: Option<f64>, share: Option<f64>| match seconds.zip(share) {
        Some((seconds, share)) if seconds > 0.0 => {
            format!("{} ({})", duration(seconds), percent(share))
        }
        _ => "none".into(),
    };
    let (a, b) = (side(line.gpu_seconds.a, line.share.a), side(line.gpu_seconds.b, line.share.b));
    let cost = match (is_scaled, line.cost_of_share_change, line.cost.change) {
        (true, Some(change), _) => {
            format!(", which at B's size cost {}", more_or_less(change, currency))
        }
        (false, _, Some(change)) => format!(", which cost {}", more_or_less(change, currency)),
        _ => String::new(),
    };
    format!("{} changed most: from {a} to {b}{cost}.", line.name)
}

fn more_or_less(change: f64, currency: &str) -> String {
    match amount(change.abs()) {
        zero if zero.trim_matches(['0', '.']).is_empty() => "the same".into(),
        sum => format!("{sum}{currency} {}", if change > 0.0 { "more" } else { "less" }),
    }
}

fn overall(figures: &Figures, currencies: &[String; 2], growth: f64) -> String {
    let time = match growth {
        _ if growth.abs() < 0.005 => "as much GPU time as A".into(),
        1.0.. => format!("{:.1} times the GPU time of A", growth + 1.0),
        _ => format!(
            "{} {} GPU time than A",
            percent(growth.abs()),
            if growth > 0.0 { "more" } else { "less" }
        ),
    };
    let (cost, unpriced) = (figures.totals.cost, figures.totals.unpriced_hours);
    let [a, b] = [unpriced.a, unpriced.b].map(|hours| hours.unwrap_or(0.0));
    match cost.change {
        Some(change) => format!(
            "B took {time}, and cost {} ({}).",
            more_or_less(change, &currencies[1]),
            from_to(cost, currencies)
        ),
        None if a + b > 0.0 => format!(
            "B took {time}. The change of cost is unknown: {} GPU-hours of A and {} of B are unpriced (see --prices).",
            amount(a),
            amount(b)
        ),
        None => format!(
            "B took {time}. The costs are in different currencies: {}.",
            from_to(cost, currencies)
        ),
    }
}

fn from_to(pair: Pair, [in_a, in_b]: &[String; 2]) -> String {
    let [a, b] = [pair.a, pair.b].map(|value| value.map(amount).unwrap_or_default());
    format!("{a}{in_a} in A, {b}{in_b} in B")
}

fn tokens(figures: &Figures, currencies: &[String; 2]) -> Option<String> {
    let tokens = &figures.totals.tokens;
    let (cost, speed) = (tokens.cost_per_million_output_tokens, tokens.output_tokens_per_second);
    let change = |pair: Pair| {
        pair.relative_change
            .map(|share| format!(" ({})", signed(share, percent)))
            .unwrap_or_default()
    };
    Some(match [tokens.output_tokens.a, tokens.output_tokens.b].map(|count| count > Some(0.0)) {
        [false, false] => return None,
        [true, false] => "Only A served tokens, so their cost is not compared.".into(),
        [false, true] => "Only B served tokens, so their cost is not compared.".into(),
        _ if cost.a.and(cost.b).is_some() => {
            format!("A million output tokens cost {}{}.", from_to(cost, currencies), change(cost))
        }
        _ => format!(
            "Output tokens a second: {}{}.",
            from_to(speed, &Default::default()),
            change(speed)
        ),
    })
}
