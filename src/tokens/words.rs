//! Figures as the screen writes them.

use whyidle_queries::tokens::{Figures, Latency};

use crate::render::text::amount;

/// A cell whose figure is NULL.
pub const NONE: &str = "-";

pub fn cell(value: Option<f64>, show: impl Fn(f64) -> String) -> String {
    value.map_or(NONE.into(), show)
}

pub fn name(figures: &Figures) -> String {
    let model = figures.model.as_deref().unwrap_or("an unnamed model");
    let gpu = if figures.gpu_seconds + figures.unscraped_seconds > 0.0 {
        "an unnamed GPU"
    } else {
        "no GPU"
    };
    format!("{model} on {}", figures.gpu_model.as_deref().unwrap_or(gpu))
}

/// At least three digits, and no decimals that say nothing.
pub fn rate(value: f64) -> String {
    match value {
        ..10.0 => amount(value),
        ..1000.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

pub fn delay(latency: &Latency, seconds: f64) -> String {
    let is_open = latency.open_from_seconds.is_some_and(|from| seconds >= from);
    let sign = if is_open {
        ">"
    } else if latency.is_of_means {
        "~"
    } else {
        ""
    };
    match seconds * 1000.0 {
        ms @ ..9.95 => format!("{sign}{ms:.1} ms"),
        ms @ ..999.5 => format!("{sign}{ms:.0} ms"),
        _ => format!("{sign}{seconds:.2} s"),
    }
}

/// `63.72 = busy 12.74 + no_demand 50.98`. Running totals are rounded, so that the parts add up as shown.
pub fn sum_of(total: f64, parts: &[(&str, f64)]) -> String {
    let whole = amount(total);
    let decimals = whole.rsplit('.').next().map_or(0, str::len);
    let scale = 10_f64.powi(decimals as i32);
    let units =
        |value: f64| (format!("{value:.decimals$}").parse().unwrap_or(value) * scale).round();
    let (mut so_far, mut shown, mut terms) = (0.0, 0.0, Vec::new());
    for (index, (name, part)) in parts.iter().enumerate() {
        so_far += part;
        let upto = units(if index + 1 == parts.len() { total } else { so_far });
        if upto != shown {
            terms.push(format!("{name} {:.decimals$}", (upto - shown) / scale));
        }
        shown = upto;
    }
    if terms.is_empty() { whole } else { format!("{whole} = {}", terms.join(" + ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_add_up_as_they_are_shown() {
        let parts = [("a", 1.0 / 3.0), ("b", 1.0 / 3.0), ("dust", 1e-9), ("c", 1.0 / 3.0)];
        assert_eq!(sum_of(1.0, &parts), "1.00 = a 0.33 + b 0.34 + c 0.33");
        assert_eq!(
            sum_of(0.0051, &[("a", 0.00104), ("b", 0.00406)]),
            "0.0051 = a 0.0010 + b 0.0041"
        );
    }
}
