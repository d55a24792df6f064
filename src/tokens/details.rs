//! One group's figures with their inputs and units, each kind under a label.

use whyidle_queries::tokens::{Figures, Gap, Group};

use super::words::{delay, rate, sum_of};
use crate::render::text::{amount, duration, percent, wrapped};

const LABEL_WIDTH: usize = 14;

pub fn details(group: &Group) -> Vec<String> {
    let figures = &group.figures;
    let paragraphs = [
        ("Paid for", paid_for(figures)),
        ("Served", served(figures)),
        ("Per million", per_million(group)),
        ("Per request", per_request(group)),
        ("Busy", busy(figures)),
        ("Energy", energy(figures)),
        ("Latency", latencies(group)),
        ("Headroom", vec![headroom(figures)]),
        ("Break-even", break_even(figures).into_iter().collect()),
    ];
    let indent = " ".repeat(3 + LABEL_WIDTH);
    let labelled = |(label, texts): (&str, Vec<String>)| {
        let mut lines: Vec<_> = texts.iter().flat_map(|text| wrapped(text, &indent)).collect();
        if let Some(first) = lines.first_mut() {
            first.replace_range(3..3 + label.len(), label);
        }
        lines
    };
    paragraphs.into_iter().flat_map(labelled).collect()
}

/// One line of the phrases that there are, or none.
fn line<const N: usize>(phrases: [Option<String>; N], between: &str) -> Vec<String> {
    let phrases: Vec<_> = phrases.into_iter().flatten().collect();
    Vec::from_iter((!phrases.is_empty()).then(|| phrases.join(between)))
}

fn paid_for(figures: &Figures) -> Vec<String> {
    let costing =
        |cost: Option<f64>| cost.map(|cost| format!(", cost {}", amount(cost))).unwrap_or_default();
    let priced = figures.price_per_gpu_hour.zip(figures.cost).map(|(price, cost)| {
        let seconds = duration(figures.gpu_seconds - figures.unpriced_hours * 3600.0);
        format!("{seconds} of GPU time at {} an hour = {}", amount(price), amount(cost))
    });
    let unpriced = (figures.unpriced_hours > 0.0).then(|| {
        let note = if priced.is_some() { ", left out of the costs with its tokens" } else { "" };
        format!("{} of GPU time without a price{note}", duration(figures.unpriced_hours * 3600.0))
    });
    let down = (figures.down_seconds >= 0.005).then(|| {
        let seconds = duration(figures.down_seconds);
        format!(
            "including {seconds} while it was starting or stopped{}",
            costing(figures.down_cost)
        )
    });
    let unscraped = (figures.unscraped_seconds >= 0.005).then(|| {
        let seconds = duration(figures.unscraped_seconds);
        format!("not including {seconds} that was not scraped{}", costing(figures.unscraped_cost))
    });
    let nothing = (figures.gpu_seconds == 0.0).then(|| "no GPU time".to_owned());
    [nothing, priced, unpriced, down, unscraped].into_iter().flatten().collect()
}

fn served(figures: &Figures) -> Vec<String> {
    let counts = [
        figures.output_tokens.map(|count| format!("{count:.0} output tokens")),
        figures.prompt_tokens.map(|count| format!("{count:.0} input tokens")),
        figures.requests.map(|count| format!("{count:.0} requests")),
    ];
    let uptime = duration(figures.replica_seconds);
    let uptime = match figures.servers {
        1 => format!("{uptime} of uptime"),
        servers => format!("{uptime} of uptime of {servers} servers"),
    };
    let gpus = figures.gpus_per_server.filter(|gpus| (gpus - 1.0).abs() >= 0.05);
    let gpus = gpus.map(|gpus| format!(", with {} GPUs each", amount(gpus))).unwrap_or_default();
    line(counts, ", ").iter().map(|counts| format!("{counts} in {uptime}{gpus}")).collect()
}

/// The all-in figure as the sum of the busy-only one and each cause's.
fn split(group: &Group, all: f64, part: fn(&Gap) -> Option<f64>) -> String {
    let gap: Vec<_> =
        group.gap.iter().filter_map(|gap| Some((gap.cause.as_str(), part(gap)?))).collect();
    let busy = all * group.figures.busy_cost.unwrap_or(0.0) / group.figures.cost.unwrap_or(0.0);
    sum_of(all, &[&[("busy", if busy.is_finite() { busy } else { 0.0 })], &gap[..]].concat())
}

fn per_million(group: &Group) -> Vec<String> {
    let output = group.figures.cost_per_million_output_tokens;
    let output = output.map(|all| {
        format!("output tokens: {}", split(group, all, |gap| gap.cost_per_million_output_tokens))
    });
    let both = group.figures.cost_per_million_tokens;
    let both = both.map(|all| {
        format!(
            "input and output together: {}",
            split(group, all, |gap| gap.cost_per_million_tokens)
        )
    });
    [output, both].into_iter().flatten().collect()
}

/// With its causes, where no cost per token has them.
fn per_request(group: &Group) -> Vec<String> {
    let has_tokens = group.figures.cost_per_million_output_tokens.is_some();
    let show =
        |all| if has_tokens { amount(all) } else { split(group, all, |gap| gap.cost_per_request) };
    Vec::from_iter(group.figures.cost_per_request.map(show))
}

fn busy(figures: &Figures) -> Vec<String> {
    let phrases = [
        figures.busy_share_of_uptime.map(|share| {
            format!("{} of GPU time, {} of uptime", duration(figures.busy_seconds), percent(share))
        }),
        (figures.unobserved_seconds >= 0.005)
            .then(|| format!("{} unobserved", duration(figures.unobserved_seconds))),
        figures
            .cost_per_busy_second
            .map(|cost| format!("{} all-in for each busy GPU-second", amount(cost))),
    ];
    line(phrases, "; ")
}

fn energy(figures: &Figures) -> Vec<String> {
    let phrases = [
        figures
            .joules_per_output_token
            .map(|joules| format!("{} J per output token", rate(joules))),
        figures
            .joules_per_token
            .map(|joules| format!("{} J per token of either kind", rate(joules))),
        figures.watts_per_gpu.map(|watts| format!("a mean of {watts:.0} W per GPU")),
    ];
    line(phrases, ", ")
}

fn latencies(group: &Group) -> Vec<String> {
    let lines = group.latencies.iter().map(|latency| {
        let what = match latency.metric.as_str() {
            "first_token" => "to first token (TTFT)",
            "inter_token" => "between tokens (ITL)",
            "request" => "whole request",
            other => other,
        };
        let seconds = [latency.p50_seconds, latency.p95_seconds, latency.p99_seconds];
        let [p50, p95, p99] = seconds.map(|seconds| delay(latency, seconds));
        let note = if latency.is_of_means { ", of each scrape's mean" } else { "" };
        format!("{what}: p50 {p50}, p95 {p95}, p99 {p99}{note}")
    });
    lines.collect()
}

fn headroom(figures: &Figures) -> String {
    let unit = figures.load_unit.as_deref().unwrap_or_default();
    let mut text = match figures.headroom.zip(figures.capacity_per_second) {
        Some((room, capacity)) if figures.headroom_method == "measured" => format!(
            "{:.0}% more load, to the {} {unit} a second of a full server; it was full {} of the time",
            room * 100.0,
            rate(capacity),
            percent(figures.full_share.unwrap_or_default())
        ),
        Some((room, capacity)) => format!(
            "at least {:.0}% more load, to {} {unit} a second, going by its idle time and its best minute; it was not seen full",
            room * 100.0,
            rate(capacity)
        ),
        None if figures.mean_load_per_second > Some(0.0) => {
            "not known: it was not seen full, and a server that batches can have room on a busy GPU"
                .into()
        }
        None => return "not known: it served nothing".into(),
    };
    let at_peak = figures.headroom_at_peak.filter(|room| Some(room + 0.05) < figures.headroom);
    text.extend(at_peak.map(|room| format!("; {:.0}% more in its busiest minute", room * 100.0)));
    text.extend(
        figures
            .peak_kv_cache_fraction
            .map(|peak| format!("; KV cache at most {} used", percent(peak))),
    );
    text
}

fn break_even(figures: &Figures) -> Option<String> {
    let (own, api) = (amount(figures.cost?), amount(figures.api_cost?));
    let mut text = format!("these tokens cost {own} here, and {api} at the API");
    if let Some(needed) = figures.break_even_output_tokens_per_second {
        text += &format!(
            ". Self-hosting wins above {} output tokens a second for each server",
            rate(needed)
        );
        let with_input = figures.break_even_tokens_per_second.filter(|all| *all > needed);
        text.extend(with_input.map(|all| format!(" ({} with their input)", rate(all))));
        text.extend(
            figures.break_even_traffic.map(|times| format!(", {} times this traffic", rate(times))),
        );
    }
    text.extend(figures.break_even_busy_share.map(|share| match share {
        ..=1.0 => format!(", or busy {} of the time", percent(share)),
        _ => "; being busy all the time is not enough, at these tokens per busy second".into(),
    }));
    Some(text)
}
