//! The screen of `whyidle marks`, and the parts of it that `whyidle job` shows too.

use whyidle_queries::marks::{Figures, Mark, Marks};

use crate::render::report::{SIMULATED, cost_sentence};
use crate::render::text::{
    amount, columns, duration, paragraphs, percent, printable, shortened, wrapped,
};
use crate::selection::Selection;

const SHOWN: usize = 30;
const CAUSES_SHOWN: usize = 2;
const NAME_WIDTH: usize = 32;

pub fn screen(found: &Marks, under: Option<&str>, selection: &Selection) -> String {
    let named = || found.marks.iter().filter(|mark| mark.figures.mark.is_some());
    let mut heading = verdict(found, under);
    heading.extend(found.totals.simulated.then(|| SIMULATED.into()));
    let next = match named().next() {
        None => "whyidle mark --help".into(),
        Some(_) => format!(
            "whyidle sql {} \"SELECT run, mark, cause, sum(gpu_seconds) FROM marked_time WHERE state = 'idle' GROUP BY ALL ORDER BY 4 DESC\"",
            selection.flags()
        ),
    };
    let mut notes = Vec::new();
    if named().any(|mark| mark.figures.idle_seconds > 0.0 && is_brief(&mark.figures)) {
        notes = wrapped(
            "Causes are measured by the second, so marks that are shorter may have each other's.",
            "",
        );
    }
    let next = vec![format!("Next: {}", printable(&next))];
    paragraphs(&[heading, table(found), moments(found), notes, next])
}

fn is_brief(figures: &Figures) -> bool {
    figures.seconds < figures.spans as f64
}

fn verdict(found: &Marks, under: Option<&str>) -> Vec<String> {
    let totals = &found.totals;
    let cost = cost_sentence(totals.cost, totals.idle_cost, totals.unpriced_hours);
    let (all, idle) = (duration(totals.gpu_seconds), duration(totals.idle_seconds));
    let whole = match under {
        Some(under) => format!("Under {under}: {all} of GPU time, idle {idle}. {cost}"),
        None => format!(
            "Marks cover {} of {all} of GPU time, and {} of the {idle} idle. {cost}",
            duration(totals.marked_seconds),
            duration(totals.marked_idle_seconds),
        ),
    };
    let first =
        match found.marks.first().and_then(|mark| mark.figures.mark.as_ref().zip(Some(mark))) {
            None => "No marks were recorded in this time.".into(),
            Some((name, mark @ Mark { figures, .. })) if !mark.causes.is_empty() => format!(
                "The idlest mark is {}: {}, {} of idle time, measured as {}.",
                shortened(name, NAME_WIDTH),
                duration(figures.idle_seconds),
                percent(figures.idle_seconds / totals.idle_seconds),
                causes(mark, 1)
            ),
            Some(_) => "No idle time has a mark.".into(),
        };
    [wrapped(&first, ""), wrapped(&whole, "")].concat()
}

pub fn name(figures: &Figures, width: usize) -> String {
    figures.mark.as_ref().map_or("(unmarked)".into(), |name| shortened(name, width))
}

/// Not one that was only ever a moment.
pub fn has_length(mark: &&Mark) -> bool {
    mark.figures.spans > 0 || mark.figures.gpu_seconds > 0.0
}

/// Such as `storage 80%, cpu 20%`, of its idle time.
pub fn causes(mark: &Mark, shown: usize) -> String {
    let shares =
        mark.causes.iter().map(|cause| (cause, cause.gpu_seconds / mark.figures.idle_seconds));
    let notable = shares.take(shown).filter(|(_, share)| *share >= 0.05);
    let parts = notable.map(|(cause, share)| format!("{} {}", cause.cause, percent(share)));
    parts.collect::<Vec<_>>().join(", ")
}

fn table(found: &Marks) -> Vec<String> {
    let cost = if found.totals.cost.is_some() { "COST" } else { "" };
    let header = ["MARK", "COUNT", "LASTED", "GPU TIME", "IDLE", cost, "MEASURED CAUSES OF IDLE"];
    let mut rows = vec![header.map(String::from).to_vec()];
    let (named, unmarked): (Vec<_>, Vec<_>) =
        found.marks.iter().filter(has_length).partition(|mark| mark.figures.mark.is_some());
    rows.extend(named.iter().take(SHOWN).chain(&unmarked).map(|mark| {
        let figures = &mark.figures;
        let if_sent = |text: String| if figures.spans > 0 { text } else { String::new() };
        vec![
            name(figures, NAME_WIDTH),
            if_sent(figures.spans.to_string()),
            if_sent(duration(figures.seconds)),
            duration(figures.gpu_seconds),
            duration(figures.idle_seconds),
            figures.cost.map(amount).unwrap_or_default(),
            causes(mark, CAUSES_SHOWN),
        ]
    }));
    let mut lines = if rows.len() > 1 { columns(&rows, &[1, 2, 3, 4, 5]) } else { Vec::new() };
    if named.len() > SHOWN {
        lines
            .push(format!("and {} with less idle time; --format csv has all", named.len() - SHOWN));
    }
    lines
}

fn moments(found: &Marks) -> Vec<String> {
    let mut moments: Vec<_> =
        found.marks.iter().map(|mark| &mark.figures).filter(|mark| mark.moments > 0).collect();
    moments.sort_by_key(|mark| -mark.moments);
    let mut rows = vec![vec!["MOMENT".into(), "COUNT".into()]];
    let shown = moments.iter().take(SHOWN);
    rows.extend(shown.map(|mark| vec![name(mark, NAME_WIDTH), mark.moments.to_string()]));
    let mut lines = if moments.is_empty() { Vec::new() } else { columns(&rows, &[1]) };
    if moments.len() > SHOWN {
        lines.push(format!("and {} rarer; --format csv has all", moments.len() - SHOWN));
    }
    lines
}
